#include "net/link/striping.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

namespace sennit::net {
namespace {

// The frames that make up the figure. Acknowledgements come in bursts, which a short memory would take for speed.
constexpr int kRemembered = 16;
constexpr double kKept = 1 - 1.0 / kRemembered;
// A frame that takes this many times the usual has met a lost packet or a stopped process, unless it happens again.
constexpr double kHiccup = 4;
// An idle lane gets a frame on trial after this many times what one takes it, which bounds what a slow lane costs.
// The first trials come sooner, since a new stream's first frames say little.
constexpr std::array kFramesBeforeTrial = {8, 24, 100};
constexpr double kKeptAtTrial = 0.5;
// When a lane must deliver a frame, relative to when the others would be done without it. Speeds are noisy: to leave
// a fast lane idle is a sure loss, while a slow one has little to add and can hold everything up.
constexpr double kDueOnFastest = 1.1;
constexpr double kDueOnSlowest = 0.5;

}  // namespace

bool Gauge::due_for_trial(Time now) const {
  return in_flight_ == 0 && to_seconds(now - since_) * frames_ > kFramesBeforeTrial[trials_] * seconds_;
}

void Gauge::keep(double share) {
  frames_ *= share;
  bytes_ *= share;
  seconds_ *= share;
}

void Gauge::on_sent(Time now, size_t bytes) {
  if (due_for_trial(now)) {
    keep(kKeptAtTrial);
    trials_ = std::min(trials_ + 1, kFramesBeforeTrial.size() - 1);
  }
  if (in_flight_ == 0) since_ = now;
  in_flight_ += bytes;
}

void Gauge::on_acknowledged(Time now, size_t bytes) {
  in_flight_ -= bytes;
  double took = to_seconds(now - std::exchange(since_, now));
  bool late = took * frames_ > kHiccup * seconds_;
  bool forgiven = late && punctual_ >= kRemembered;
  punctual_ = late ? 0 : std::min(punctual_ + 1, kRemembered);
  if (forgiven) return;
  keep(kKept);
  frames_ += 1;
  bytes_ += static_cast<double>(bytes);
  seconds_ += took;
}

double Gauge::speed(Time now) const { return seconds_ <= 0 || due_for_trial(now) ? 0 : bytes_ / seconds_; }

std::optional<size_t> choose_stripe(std::span<const Stripe> stripes, size_t length, uint64_t backlog) {
  constexpr double kNever = std::numeric_limits<double>::infinity();
  double fastest = 0;
  for (const Stripe& stripe : stripes) fastest = std::max(fastest, stripe.speed);

  std::optional<size_t> chosen;
  double chosen_end = kNever;
  double chosen_speed = 0;
  double earliest_end = kNever;
  double all_speed = 0;
  uint64_t all_bytes = backlog;
  for (size_t i = 0; i < stripes.size(); ++i) {
    const Stripe& stripe = stripes[i];
    // A lane of unknown speed counts among the fastest, but for one frame only.
    if (stripe.speed == 0 && fastest > 0 && stripe.in_flight >= length) continue;
    double speed = stripe.speed > 0 ? stripe.speed : std::max(fastest, 1.0);
    double end = static_cast<double>(stripe.in_flight + length) / speed;
    all_speed += speed;
    all_bytes += stripe.in_flight;
    earliest_end = std::min(earliest_end, end);
    if (stripe.ready && end < chosen_end) std::tie(chosen, chosen_end, chosen_speed) = std::tuple(i, end, speed);
  }
  if (!chosen || chosen_end == earliest_end) return chosen;
  double end_without = static_cast<double>(all_bytes - stripes[*chosen].in_flight) / (all_speed - chosen_speed);
  double due = std::lerp(kDueOnSlowest, kDueOnFastest, chosen_speed / std::max(fastest, 1.0));
  return chosen_end <= due * end_without ? chosen : std::nullopt;
}

}  // namespace sennit::net
