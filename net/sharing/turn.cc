#include "net/sharing/turn.h"

#include <algorithm>
#include <bit>

namespace sennit::net::sharing {
namespace {

// A smaller frame is gone before a lower job could make way for it.
constexpr size_t kLeastClaim = size_t{4} << 10;
// The least windows of a NIC's lanes together take it this long, within these bounds for each.
constexpr double kLeastWindowSeconds = 500e-6;
// That leaves an eighth of a 1 Gbit/s link idle, so they are wider while the higher jobs compute, and narrow in time
// for the queue to drain.
constexpr double kCalmWindowSeconds = 1e-3;
constexpr double kPartOfCalm = 0.2;
constexpr double kSmallestWindow = 8 << 10;
constexpr double kLargestLeastWindow = 256 << 10;

}  // namespace

Turn::Turn(Gate& gate, List<Turn>& held, std::function<void()> resume)
    : gate_(gate), held_(held), resume_(std::move(resume)), pacer_(static_cast<uint64_t>(kSmallestWindow)) {}

bool Turn::admits_among_rivals() {
  Time now = Clock::now();
  note_traffic(now);
  refused_ = !is_open(now);
  if (refused_ && !linked()) held_.push_back(*this);
  return !refused_;
}

void Turn::note_traffic(Time now) {
  bool was_due = requester_.due();
  requester_.on_traffic(now);
  if (requester_.due() && !was_due) resume_();
  if (requester_.watching() && !linked()) held_.push_back(*this);
}

void Turn::poll(Time now) {
  bool was_due = requester_.due();
  requester_.review(now);
  bool opened = refused_ && is_open(now);
  refused_ &= !opened;
  if (opened || requester_.due() != was_due) resume_();
  if (!refused_ && !requester_.watching()) unlink();
}

void Turn::hear_request(Time now, const Header& pulse) {
  request_.hear(now, pulse);
  heeds_peer_ = true;
}

bool Turn::is_open(Time now) {
  Gate::Way own_way = gate_.way(now);
  Gate::Way asked_way = request_.way(now);
  heeds_peer_ = asked_way != Gate::Way::kFree;
  way_ = std::max(own_way, asked_way);
  if (way_ == Gate::Way::kFree) return true;
  double calm = way_ == Gate::Way::kCareful ? gate_.calm(now) : 0;
  double seconds = std::clamp(calm * kPartOfCalm, kLeastWindowSeconds, kCalmWindowSeconds);
  double least = gate_.outlook().best_rate * seconds / std::max(gate_.restrained_lanes, 1);
  auto least_window = static_cast<uint64_t>(std::clamp(least, kSmallestWindow, kLargestLeastWindow));
  pacer_.set_least_window(least_window);
  bool has_room = (own_way != Gate::Way::kYield || gate_.outlook().has_room) &&
                  (asked_way != Gate::Way::kYield || request_.has_room());
  bool may_use_window = way_ == Gate::Way::kCareful || (has_room && pacer_.found_room());
  frame_limit_ = may_use_window ? pacer_.frame_limit() : std::bit_floor(least_window / 2);
  on_own_account_ = own_way == way_;
  bool has_credit = on_own_account_ ? gate_.has_credit(now) : request_.has_credit(now);
  if (has_credit || (may_use_window && pacer_.admits())) return true;
  if (has_room) pacer_.note_demand();
  return false;
}

Turn::Ticket Turn::on_sent(const void* frame, size_t bytes, bool copied) {
  bool claims = gate_.outlook().has_lower && bytes > kLeastClaim;
  if (claims) copied ? gate_.claim_briefly(Clock::now(), bytes) : gate_.claim(Clock::now(), bytes);
  Ticket ticket{.claims = claims && !copied, .restrained = restrained()};
  if (ticket.restrained) {
    on_own_account_ ? gate_.spend(bytes) : request_.spend(bytes);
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
