#include "net/link/striping.h"

#include <algorithm>
#include <limits>

namespace sennit::net {
namespace {

constexpr auto kMemory = std::chrono::seconds(2);
// Each frame's share of the figure. Acknowledgements come in bursts, which a short memory would take for speed.
constexpr double kKept = 15.0 / 16;
// Speeds are noisy, and an idle lane is a sure loss.
constexpr double kTolerance = 1.5;

}  // namespace

void Gauge::on_sent(Time now, size_t bytes) {
  if (in_flight_ == 0) {
    if (now - since_ > kMemory) bytes_ = seconds_ = 0;
    since_ = now;
  }
  in_flight_ += bytes;
}

void Gauge::on_acknowledged(Time now, size_t bytes) {
  in_flight_ -= bytes;
  bytes_ = bytes_ * kKept + static_cast<double>(bytes);
  seconds_ = seconds_ * kKept + to_seconds(now - since_);
  since_ = now;
}

double Gauge::speed(Time now) const {
  bool stale = in_flight_ == 0 && now - since_ > kMemory;
  return stale || seconds_ <= 0 ? 0 : bytes_ / seconds_;
}

std::optional<size_t> choose_stripe(std::span<const Stripe> stripes, size_t length, uint64_t backlog) {
  constexpr double kNever = std::numeric_limits<double>::infinity();
  double fastest = 1;
  for (const Stripe& stripe : stripes) fastest = std::max(fastest, stripe.speed);

  std::optional<size_t> chosen;
  double chosen_end = kNever;
  double earliest_end = kNever;
  double all_speed = 0;
  uint64_t all_bytes = backlog;
  for (size_t i = 0; i < stripes.size(); ++i) {
    double speed = stripes[i].speed > 0 ? stripes[i].speed : fastest;
    double end = static_cast<double>(stripes[i].in_flight + length) / speed;
    all_speed += speed;
    all_bytes += stripes[i].in_flight;
    earliest_end = std::min(earliest_end, end);
    if (stripes[i].ready && end < chosen_end) {
      chosen = i;
      chosen_end = end;
    }
  }
  double even_end = std::max(earliest_end, static_cast<double>(all_bytes) / all_speed);
  return chosen_end <= kTolerance * even_end ? chosen : std::nullopt;
}

}  // namespace sennit::net
