// What a group tells `sennit top`.
#include "collectives/group.h"
#include "collectives/signature.h"
#include "net/status/status.h"

namespace sennit {

void Group::report(net::Status& status) const {
  if (size() == 0) return;
  net::Status::Activity& activity = status.activities.emplace_back();
  // Rank 0's endpoint and mailbox name a group alike on all its members.
  const net::Contact& first = roster_.contact(0);
  activity.name = text("group {:04x}.{}", first.card.id >> 48, first.mailbox);
  activity.rank = rank();
  activity.ranks = size();
  activity.started = next_sequence_;
  if (failure_) activity.failure = failure_->what();

  const Operation* oldest = nullptr;
  for (const auto* open : {&scheduler_.collectives(), &scheduler_.independents(), &scheduler_.fenced_off()}) {
    if (oldest == nullptr) oldest = open->first();
    for (const Operation* one = open->first(); one != nullptr; one = open->after(*one)) {
      ++status.queues[one->priority].operations;
    }
  }
  if (oldest == nullptr) return;
  activity.operation = describe(oldest->signature);
  activity.waits_for = watchdog_.describe_awaited(*oldest);
  activity.still_milliseconds = oldest->stalled_for / std::chrono::milliseconds(1);
}

}  // namespace sennit
