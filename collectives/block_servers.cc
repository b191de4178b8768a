// The steps of a block that deal with reduction servers, and with the loss of one.
#include <algorithm>
#include <cstring>

#include "collectives/block.h"
#include "collectives/block_transfers.h"

namespace sennit {

void Block::begin_with_server(uint32_t index) {
  const Step& step = schedule.steps[index];
  if (roster_->has_given_up(step.peer)) return end(index);
  if (step.action == Action::kSend) {
    net::Signature signature = task_->signature_for(step.peer, true);
    DataType type = task_->coding == Coding::kNarrowed ? DataType::kBfloat16 : task_->type;
    roster_->tell_server(step.peer, {.signature_count = signature.count,
                                     .signature_shape = signature.shape,
                                     .sequence = sequence_,
                                     .block = name_,
                                     .bytes = static_cast<uint32_t>(step.bytes),
                                     .divisor = step.divisor,
                                     .priority = task_->priority,
                                     .kind = servers::Order::Kind::kSum,
                                     .type = static_cast<uint8_t>(type),
                                     .op = static_cast<uint8_t>(task_->op)});
  }
  post(index);
}

void Block::tally(const Step& step) {
  ServerSet lost = roster_->given_up();
  for (uint32_t i = 0; i < step.sources; ++i) {
    ServerSet more;
    std::memcpy(static_cast<void*>(&more), address_of(schedule.sources[step.first_source + i]), sizeof more);
    lost |= more;
  }
  std::memcpy(address_of(step.place), &lost, sizeof lost);
}

void Block::start_sequel() {
  ServerSet lost;
  std::memcpy(static_cast<void*>(&lost), scratch_, sizeof lost);
  uint64_t kept = schedule.scratch_bytes;
  task_->on_verdict(name_, lost, schedule);
  if (schedule.scratch_bytes > std::max<uint64_t>(kept, own_scratch_.size())) lease_scratch(kept);
  reset(*roster_, *task_, name_);
}

bool Block::abandon(int server) {
  uint32_t ended_before = ended_;
  auto drop = [&](auto& transfer) {
    if (transfer.peer() != server || !(transfer.pending() || states_[transfer.step].failed)) return;
    roster_->engine().endpoint().cancel(transfer);
    states_[transfer.step].failed = false;
    end(transfer.step);
  };
  for (size_t i = 0; i < sends_used_; ++i) drop(*sends_[i]);
  for (size_t i = 0; i < receives_used_; ++i) drop(*receives_[i]);
  if (ended_ == ended_before) return false;
  run_ready();
  return true;
}

}  // namespace sennit
