#include "net/sharing/gate.h"

#include <algorithm>
#include <optional>

namespace sennit::net::sharing {
namespace {

// A collective has nothing in flight between its rounds.
constexpr auto kLinger = std::chrono::microseconds(200);
constexpr auto kLongestDrain = std::chrono::milliseconds(20);
// A claim that is older tells nothing, and may be nonsense.
constexpr auto kLongestPause = std::chrono::seconds(1);

}  // namespace

void Gate::set_outlook(Outlook outlook) {
  outlook_ = std::move(outlook);
  contested_ = outlook_.contested();
}

Gate::Way Gate::way(Time now) const {
  Way way = outlook_.careful ? Way::kCareful : Way::kFree;
  for (const std::shared_ptr<const Slot>& slot : outlook_.higher) {
    if (slot->claims(now)) return Way::kYield;
    if (slot->claims(now, kAfterglow)) way = Way::kCareful;
  }
  return way;
}

double Gate::calm(Time now) const {
  std::optional<double> soonest;
  for (const auto& [slot, pause] : outlook_.bursters) {
    Time ended = slot->claimed_until.load(std::memory_order_relaxed);
    if (ended > now || ended < now - kLongestPause) return 0;
    double left = pause - to_seconds(now - ended);
    if (!(left > 0)) return 0;  // or not a number
    soonest = std::min(soonest.value_or(left), left);
  }
  return soonest.value_or(0);
}

void Gate::claim(Time now, size_t bytes) {
  // More frames for a peer that takes none are no progress.
  if (claimed_ == 0) slot_.claimed_until.store(now + Slot::kLease, std::memory_order_relaxed);
  claimed_ += bytes;
}

void Gate::release(Time now, size_t bytes) {
  claimed_ -= bytes;
  Time until = claimed_ > 0 ? now + Slot::kLease : std::max(now, drained_) + kLinger;
  slot_.claimed_until.store(until, std::memory_order_relaxed);
}

void Gate::claim_briefly(Time now, size_t bytes) {
  Duration takes = from_seconds(static_cast<double>(bytes) / std::max(outlook_.best_rate, 1.0));
  drained_ = std::min(std::max(now, drained_) + takes, now + kLongestDrain);
  if (claimed_ == 0) slot_.claimed_until.store(drained_ + kLinger, std::memory_order_relaxed);
}

}  // namespace sennit::net::sharing
