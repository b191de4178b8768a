#include "net/sharing/request.h"

#include <algorithm>

namespace sennit::net::sharing {
namespace {

constexpr uint16_t kYield = 1;
constexpr uint16_t kCare = 2;
constexpr uint16_t kFull = 4;

// A shorter claim would be over before the peer heard of it.
constexpr auto kLeastClaim = std::chrono::milliseconds(1);
// Care outlasts the lower job's own pauses, or each of its bursts would begin with a long queue.
constexpr Duration kCareLease = std::chrono::seconds(5);
constexpr int kRenewalsPerLease = 3;
constexpr uint64_t kSlowestShare = 10'000;  // bytes a second

}  // namespace

void Requester::watch(bool claimed, Time now) {
  if (claimed == watching()) return;
  gate_.watching_lanes += claimed ? 1 : -1;
  claimed_since_ = claimed ? std::optional(now) : std::nullopt;
}

void Requester::on_traffic(Time now) {
  last_traffic_ = now;
  review(now);
}

void Requester::review(Time now) {
  watch(now - last_traffic_ < Slot::kLease && gate_.way(now) == Gate::Way::kYield, now);
  bool yield = claimed_since_ && now - *claimed_since_ >= kLeastClaim;
  bool care = gate_.outlook().careful;
  if (yield == asks_yield_ && care == asks_care_ && (!asking() || now < renewal_)) return;
  asks_yield_ = yield;
  asks_care_ = care;
  renewal_ = now + (yield ? Slot::kLease : kCareLease) / kRenewalsPerLease;
  due_ = true;
}

Header Requester::take_pulse() {
  due_ = false;
  return {.kind = Kind::kPulse,
          .flags = kSharing,
          .tag = static_cast<uint16_t>((asks_yield_ ? kYield : 0) | (asks_care_ ? kCare : 0) |
                                       (gate_.outlook().has_room ? 0 : kFull)),
          .shape = static_cast<uint32_t>(Topic::kRequest),
          .count = static_cast<uint64_t>(gate_.outlook().least_rate / std::max(gate_.watching_lanes, 1))};
}

void Request::hear(Time now, const Header& pulse) {
  yield_until_ = (pulse.tag & kYield) != 0 ? now + Slot::kLease : std::min(yield_until_, now);
  care_until_ = (pulse.tag & kCare) != 0 ? now + kCareLease : Time();
  has_room_ = (pulse.tag & kFull) == 0;
  least_rate_ = static_cast<double>(std::max(pulse.count, kSlowestShare));
}

Gate::Way Request::way(Time now) const {
  if (now < yield_until_) return Gate::Way::kYield;
  return now < std::max(care_until_, yield_until_ + Gate::kAfterglow) ? Gate::Way::kCareful : Gate::Way::kFree;
}

}  // namespace sennit::net::sharing
