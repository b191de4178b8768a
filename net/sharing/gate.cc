#include "net/sharing/gate.h"

#include <algorithm>

namespace sennit::net::sharing {
namespace {

// A collective has nothing in flight between its rounds. A claim bridges the first of these, and for the second the
// lower jobs go on only in small frames.
constexpr auto kLinger = std::chrono::microseconds(200);
constexpr auto kAfterglow = std::chrono::milliseconds(2);
// Credit is saved up for this long at most, so that it does not come out as a burst.
constexpr double kSavedSeconds = 0.004;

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

bool Gate::has_credit(Time now) {
  credit_ += outlook_.least_rate * to_seconds(now - std::exchange(credited_, now));
  credit_ = std::min(credit_, outlook_.least_rate * kSavedSeconds);
  return credit_ > 0;
}

// What goes beyond the least share, because it makes no queue, is no debt.
void Gate::spend(size_t bytes) { credit_ = std::max(credit_, 0.0) - static_cast<double>(bytes); }

void Gate::claim(Time now, size_t bytes) {
  // More frames for a peer that takes none are no progress.
  if (claimed_ == 0) slot_.claimed_until.store(now + Slot::kLease, std::memory_order_relaxed);
  claimed_ += bytes;
}

void Gate::release(Time now, size_t bytes) {
  claimed_ -= bytes;
  slot_.claimed_until.store(now + (claimed_ > 0 ? Slot::kLease : kLinger), std::memory_order_relaxed);
}

}  // namespace sennit::net::sharing
