#include "collectives/block.h"

#include <cstring>

#include "collectives/block_transfers.h"
#include "collectives/device/stage.h"

namespace sennit {
namespace {

template <class Transfer>
Transfer& next_of(std::vector<std::unique_ptr<Transfer>>& transfers, size_t& used, Block& block) {
  if (used == transfers.size()) transfers.push_back(std::make_unique<Transfer>(block));
  return *transfers[used++];
}

}  // namespace

Block::Block() = default;
Block::~Block() = default;

void Block::reset(Roster& roster, Task& task, uint32_t name) {
  roster_ = &roster;
  task_ = &task;
  name_ = name;
  sequence_ = task.sequence;
  sends_used_ = receives_used_ = 0;
  ready_count_ = begun_ = ended_ = 0;
  auto count = static_cast<uint32_t>(schedule.steps.size());
  if (states_.size() < count) {
    states_.resize(count);
    ready_.resize(count);
  }
  for (uint32_t index = 0; index < count; ++index) {
    states_[index] = {.waits_for = schedule.steps[index].waits_for};
    if (states_[index].waits_for == 0) ready_[ready_count_++] = index;
  }
}

void Block::start(Roster& roster, Task& task, uint32_t name, device::Stage& stage, uint32_t later) {
  reset(roster, task, name);
  sequence_ += later;
  stage_ = &stage;
  scratch_ = stage.scratch();
  run_ready();
}

void Block::start(Roster& roster, Task& task, uint32_t name) {
  reset(roster, task, name);
  scratch_ = own_scratch_.data();
  if (schedule.scratch_bytes > own_scratch_.size()) lease_scratch(0);
  run_ready();
}

// The first `kept` bytes move along.
void Block::lease_scratch(uint64_t kept) {
  net::Buffer buffer = roster_->engine().endpoint().buffers().take(schedule.scratch_bytes);
  std::memcpy(buffer.data(), scratch_, kept);
  pooled_scratch_ = std::move(buffer);
  scratch_ = pooled_scratch_.data();
  roster_->engine().add_scratch(schedule.scratch_bytes - std::exchange(pooled_bytes_, schedule.scratch_bytes));
}

void Block::cancel() {
  if (roster_ == nullptr) return;
  net::Endpoint& endpoint = roster_->engine().endpoint();
  for (size_t i = 0; i < sends_used_; ++i) endpoint.cancel(*sends_[i]);
  for (size_t i = 0; i < receives_used_; ++i) endpoint.cancel(*receives_[i]);
  release_scratch();
}

void Block::release_scratch() {
  if (std::exchange(tried_packing_, false)) packed_ = {};
  if (!pooled_scratch_) return;
  pooled_scratch_ = {};
  roster_->engine().remove_scratch(std::exchange(pooled_bytes_, 0));
}

std::byte* Block::address_of(const Place& place) const {
  uint64_t in_buffer = task_->coding == Coding::kNarrowed ? 2 * place.offset : place.offset;
  switch (place.space) {
    case Space::kInput: return const_cast<std::byte*>(task_->input) + in_buffer;
    case Space::kOutput: return task_->output + in_buffer;
    default: return scratch_ + place.offset;
  }
}

void Block::run_ready() {
  try {
    while (begun_ < ready_count_) begin(ready_[begun_++]);
    if (schedule.has_sequel && ended_ == schedule.steps.size()) {
      start_sequel();
      while (begun_ < ready_count_) begin(ready_[begun_++]);
    }
  } catch (...) {
    return task_->on_block_failed({{current_error(), {}}});
  }
  if ((stage_ != nullptr && !stage_->submit()) || ended_ < schedule.steps.size()) return;
  release_scratch();
  task_->on_block_done(*this);
}

void Block::begin(uint32_t index) {
  if (stage_ != nullptr) return begin_on_device(index);
  const Step& step = schedule.steps[index];
  if (step.action == Action::kSend || step.action == Action::kReceive) {
    return roster_->is_server(step.peer) ? begin_with_server(index) : post(index);
  }
  if (step.action == Action::kTally) {
    tally(step);
  } else if (step.bytes > 0 && !states_[index].reduced) {
    step.action == Action::kReduce ? reduce(step) : copy(step);
  }
  end(index);
}

void Block::begin_on_device(uint32_t index) {
  const Step& step = schedule.steps[index];
  if (step.action == Action::kSend || step.action == Action::kReceive) {
    if (stage_->clear(index)) post(index);
    return;
  }
  if (step.bytes > 0) stage_->queue(step);
  end(index);
}

void Block::on_stage_moved(const Error* failure) {
  if (failure != nullptr) return task_->on_block_failed({{*failure, {}}});
  try {
    while (std::optional<uint32_t> index = stage_->next_cleared()) post(*index);
    while (std::optional<uint32_t> index = stage_->next_flushed()) end(*index);
  } catch (...) {
    return task_->on_block_failed({{current_error(), {}}});
  }
  run_ready();
}

void Block::end(uint32_t index) {
  const Step& step = schedule.steps[index];
  ++ended_;
  for (uint32_t i = 0; i < step.successors; ++i) {
    uint32_t successor = schedule.successors[step.first_successor + i];
    if (--states_[successor].waits_for == 0) ready_[ready_count_++] = successor;
  }
}

void Block::on_transfer_done(uint32_t index) {
  end(index);
  run_ready();
}

void Block::on_transfer_failed(uint32_t index, const net::Failure& failure, const net::Signature& signature) {
  states_[index].failed = true;
  task_->on_block_failed({failure, schedule.steps[index].peer, signature});
}

void Block::on_received(uint32_t index) {
  try {
    if (stage_ != nullptr && !stage_->land(index)) return;
  } catch (...) {
    return task_->on_block_failed({{current_error(), {}}});
  }
  on_transfer_done(index);
}

std::byte* Block::aim(uint32_t index, net::Transfer& transfer) const {
  if (stage_ != nullptr) return stage_->aim(index, transfer);
  const Step& step = schedule.steps[index];
  return step.bytes > 0 ? address_of(step.place) : nullptr;
}

void Block::post(uint32_t index) {
  schedule.steps[index].action == Action::kSend ? post_send(index) : post_receive(index);
}

void Block::post_send(uint32_t index) {
  const Step& step = schedule.steps[index];
  Outgoing& send = next_of(sends_, sends_used_, *this);
  send.step = index;
  send.key = {roster_->contact(step.peer).mailbox, roster_->mailbox(), sequence_, name_, step.tag};
  send.signature = task_->signature_for(step.peer, true);
  send.data = aim(index, send);
  send.size = step.bytes;
  if (task_->coding == Coding::kPacked && step.bytes > 0) pack(send);
  send.priority = task_->priority;
  send.age = age();
  send.throttled = task_->throttled;
  roster_->engine().endpoint().post(roster_->link(step.peer), send);
}

void Block::post_receive(uint32_t index) {
  const Step& step = schedule.steps[index];
  Incoming& receive = next_of(receives_, receives_used_, *this);
  receive.step = index;
  receive.key = {roster_->mailbox(), roster_->contact(step.peer).mailbox, sequence_, name_, step.tag};
  receive.signature = task_->signature_for(step.peer, false);
  receive.data = aim(index, receive);
  receive.capacity = step.bytes;
  roster_->engine().endpoint().post(roster_->link(step.peer), receive);
}

uint64_t Block::progress() const {
  uint64_t total = ended_;
  for (size_t i = 0; i < sends_used_; ++i) total += sends_[i]->bytes_moved();
  for (size_t i = 0; i < receives_used_; ++i) total += receives_[i]->bytes_moved();
  return total;
}

void Block::awaited_peers(std::set<int>& into) const {
  for (size_t i = 0; i < receives_used_; ++i) {
    if (receives_[i]->pending()) into.insert(receives_[i]->peer());
  }
  for (size_t i = 0; i < sends_used_; ++i) {
    if (sends_[i]->pending()) into.insert(sends_[i]->peer());
  }
}

}  // namespace sennit
