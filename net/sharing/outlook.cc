#include "net/sharing/outlook.h"

#include <algorithm>
#include <cmath>

namespace sennit::net::sharing {
namespace {

using Place = Sender::Place;

// Rates are taken over this long, since bytes are counted a frame at a time.
constexpr auto kPeriod = std::chrono::milliseconds(90);
constexpr double kBestRateHalfLife = 60;  // seconds
constexpr double kFastestRate = 1e12;
// Of the nominal speed, which includes the packets' headers.
constexpr double kFull = 0.85;
// A steady claim that moves less than the first share of the best rate, while all move less than the second, is not
// yielded to. Its job may be stuck, bound by latency, or lying.
constexpr double kFeeble = 0.125;
constexpr double kIdle = 0.5;
// Unbounded queues hold some milliseconds, which matters to a burst that is shorter than this.
constexpr double kBriefSeconds = 0.02;
// For how long a sender counts after its last frame.
constexpr auto kRivalMemory = std::chrono::milliseconds(500);
constexpr auto kOwnMemory = std::chrono::milliseconds(500);

}  // namespace

void Forecaster::follow(Time now, std::span<const Sender> senders) {
  decltype(trails_) followed;
  for (const Sender& sender : senders) {
    uint64_t sent = sender.slot->sent.load(std::memory_order_relaxed);
    auto known = trails_.find(sender.slot);
    Trail trail = known != trails_.end() ? known->second : Trail{.sent = sent, .last_sent = now};
    if (sent > trail.sent) {
      trail.bytes += static_cast<double>(sent - trail.sent);
      trail.last_sent = now;
    }
    trail.sent = sent;
    trail.steady &= sender.slot->claims(now);
    followed[sender.slot] = trail;
  }
  // What a sender said of the NIC may have been nonsense, and goes with it.
  if (std::ranges::any_of(trails_, [&](const auto& entry) { return !followed.contains(entry.first); })) {
    double vouched = kSlowestRate;
    for (const auto& [slot, trail] : followed) vouched += trail.best_rate;
    has_room_ |= vouched < kFull * nominal_rate_;
    best_rate_ = std::min(best_rate_, vouched);
  }
  trails_ = std::move(followed);
}

void Forecaster::end_period(double seconds, std::span<const Sender> senders) {
  double rate = 0;
  for (const auto& [slot, trail] : trails_) rate += trail.bytes / seconds;
  best_rate_ = std::max(rate, best_rate_ * std::exp2(-seconds / kBestRateHalfLife));
  best_rate_ = std::max(std::min(best_rate_, nominal_rate_ > 0 ? nominal_rate_ : kFastestRate), kSlowestRate);
  bool full = nominal_rate_ > 0 && rate >= kFull * nominal_rate_;
  if (full) has_room_ = false;
  for (const Sender& sender : senders) {
    Trail& trail = trails_[sender.slot];
    trail.best_rate = std::max(trail.best_rate, trail.bytes / seconds);
    trail.feeble =
        trail.steady && trail.bytes / seconds < kFeeble * best_rate_ && (trail.feeble || rate < kIdle * best_rate_);
    if (sender.place == Place::kHigher && trail.steady && !full) has_room_ = true;
  }
}

Outlook Forecaster::update(Time now, std::span<const Sender> senders) {
  follow(now, senders);
  if (now - period_start_ >= kPeriod) {
    end_period(to_seconds(now - period_start_), senders);
    period_start_ = now;
    for (auto& [slot, trail] : trails_) {
      trail.bytes = 0;
      trail.steady = slot->claims(now);
    }
  }

  Outlook outlook{.higher = {}, .has_room = has_room_, .best_rate = best_rate_};
  int own = 0;
  for (const Sender& sender : senders) {
    const Trail& trail = trails_[sender.slot];
    own += sender.place == Place::kOwnJob && now - trail.last_sent < kOwnMemory ? 1 : 0;
    outlook.has_lower |= sender.place == Place::kLower;
    if (sender.place != Place::kHigher) continue;
    if (!trail.feeble) outlook.higher.push_back(sender.slot);
    bool brief = static_cast<double>(sender.burst_bytes) < kBriefSeconds * best_rate_;
    if (!(brief || trail.feeble) || now - trail.last_sent >= kRivalMemory) continue;
    outlook.careful = true;
    outlook.bursters.push_back({sender.slot, trail.feeble ? 0 : sender.pause});
  }
  outlook.least_rate = kLeastShare * best_rate_ / std::max(own, 1);
  return outlook;
}

}  // namespace sennit::net::sharing
