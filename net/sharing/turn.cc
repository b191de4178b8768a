#include "net/sharing/turn.h"

#include <algorithm>
#include <bit>

namespace sennit::net::sharing {
namespace {

// An acknowledgement for each smaller frame would cost a job more than its claim is worth.
constexpr size_t kLeastClaim = size_t{4} << 10;
// The least windows of a NIC's lanes together take it this long, within these bounds for each.
constexpr double kLeastWindowSeconds = 300e-6;
constexpr double kSmallestWindow = 8 << 10;
constexpr double kLargestLeastWindow = 256 << 10;

}  // namespace

Turn::Turn(Gate& gate, List<Turn>& held, std::function<void()> resume)
    : gate_(gate), held_(held), resume_(std::move(resume)), pacer_(static_cast<uint64_t>(kSmallestWindow)) {}

bool Turn::admits_among_rivals() {
  if (is_open(Clock::now())) return true;
  if (!linked()) held_.push_back(*this);
  return false;
}

bool Turn::is_open(Time now) {
  way_ = std::max(gate_.way(now), peer_asks_care_ ? Gate::Way::kCareful : Gate::Way::kFree);
  if (way_ == Gate::Way::kFree) return true;
  double least = gate_.outlook().best_rate * kLeastWindowSeconds / std::max(gate_.restrained_lanes, 1);
  auto least_window = static_cast<uint64_t>(std::clamp(least, kSmallestWindow, kLargestLeastWindow));
  pacer_.set_least_window(least_window);
  bool may_use_window = way_ == Gate::Way::kCareful || (gate_.outlook().has_room && pacer_.found_room());
  frame_limit_ = may_use_window ? pacer_.frame_limit() : std::bit_floor(least_window / 2);
  if (gate_.has_credit(now) || (may_use_window && pacer_.admits())) return true;
  if (gate_.outlook().has_room) pacer_.note_demand();
  return false;
}

Turn::Ticket Turn::on_sent(const void* frame, size_t bytes) {
  Ticket ticket{.claims = gate_.outlook().has_lower && bytes > kLeastClaim, .restrained = restrained()};
  if (ticket.claims) gate_.claim(Clock::now(), bytes);
  if (ticket.restrained) {
    gate_.spend(bytes);
    pacer_.on_sent(frame, bytes);
    if (restrained_frames_++ == 0) ++gate_.restrained_lanes;
  }
  return ticket;
}

void Turn::on_acknowledged(const void* frame, size_t bytes, Ticket ticket) {
  if (ticket.claims) gate_.release(Clock::now(), bytes);
  if (ticket.restrained) {
    pacer_.on_acknowledged(frame, bytes);
    if (--restrained_frames_ == 0) --gate_.restrained_lanes;
  }
}

}  // namespace sennit::net::sharing
