#include "collectives/block.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "collectives/device/stage.h"
#include "kernels/kernels.h"
#include "kernels/wire.h"

namespace sennit {
namespace {

bool same_place(const Place& a, const Place& b) { return a.space == b.space && a.offset == b.offset; }

kernels::Store store_for(const Step& step, const Task& task) {
  return step.final && task.streaming ? kernels::Store::kStreaming : kernels::Store::kCached;
}

bool is_wide(const Place& place, const Task& task) {
  return task.coding == Coding::kNarrowed && place.space != Space::kScratch;
}

template <class Transfer>
Transfer& next_of(std::vector<std::unique_ptr<Transfer>>& transfers, size_t& used, Block& block) {
  if (used == transfers.size()) transfers.push_back(std::make_unique<Transfer>(block));
  return *transfers[used++];
}

}  // namespace

class Block::Outgoing final : public net::Send {
 public:
  explicit Outgoing(Block& block) : block_(block) {}
  uint32_t step = 0;

  int peer() const { return block_.schedule.steps[step].peer; }
  void on_done() override { block_.on_transfer_done(step); }
  void on_failed(const net::Failure& failure) override { block_.on_transfer_failed(step, failure, signature); }

 private:
  Block& block_;
};

class Block::Incoming final : public net::Receive {
 public:
  explicit Incoming(Block& block) : block_(block) {}
  uint32_t step = 0;

  int peer() const { return block_.schedule.steps[step].peer; }
  bool consume(std::span<const std::byte> message) override {
    return (message.size() == capacity || block_.must_widen(step, message.size())) && block_.consume(step, message);
  }
  void on_done() override {
    bool narrow = block_.must_widen(step, size);
    if (narrow && !block_.states_[step].widened) kernels::widen(data, size / sizeof(uint16_t), data);
    if (size == capacity || narrow) return block_.on_received(step);
    on_failed({Error(Fault::kMismatch, text("a message of {} bytes met a receive of {} bytes", size, capacity)), {}});
  }
  void on_failed(const net::Failure& failure) override { block_.on_transfer_failed(step, failure, signature); }

 private:
  Block& block_;
};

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

// A narrowed call copies only between its buffers and scratch memory.
void Block::copy(const Step& step) {
  std::byte* source = address_of(schedule.sources[step.first_source]);
  std::byte* target = address_of(step.place);
  if (is_wide(step.place, *task_)) {
    kernels::widen(source, step.bytes / sizeof(uint16_t), target, store_for(step, *task_));
  } else if (task_->coding == Coding::kNarrowed) {
    float factor = 1;
    if (step.action == Action::kScale) std::memcpy(&factor, task_->factor.data(), sizeof factor);
    kernels::narrow(source, step.bytes / sizeof(uint16_t), target, factor);
  } else if (step.action == Action::kScale) {
    kernels::scale(task_->type, source, task_->factor.data(), step.bytes / size_of(task_->type), target);
  } else if (source != target) {
    kernels::copy(target, source, step.bytes, store_for(step, *task_));
  }
}

// All sends of a direct all-gather read the same place.
void Block::pack(net::Send& send) {
  if (!std::exchange(tried_packing_, true)) {
    packed_ = roster_->engine().endpoint().buffers().take(send.size / 2);
    if (!kernels::narrow(send.data, send.size / sizeof(float), packed_.data())) packed_ = {};
  }
  if (!packed_) return;
  send.data = packed_.data();
  send.size /= 2;
}

bool Block::must_widen(uint32_t index, uint64_t message_bytes) const {
  if (task_->coding == Coding::kPlain || message_bytes == 0) return false;
  const Step& step = schedule.steps[index];
  if (task_->coding == Coding::kPacked) return 2 * message_bytes == step.bytes;
  return is_wide(step.place, *task_) && message_bytes == step.bytes;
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

void Block::reduce(const Step& step, const Place* replaced, const std::byte* replacement) {
  if (inputs_.size() < step.sources) inputs_.resize(step.sources);
  size_t wide_input = kernels::NarrowSum::kNone;
  for (uint32_t i = 0; i < step.sources; ++i) {
    const Place& source = schedule.sources[step.first_source + i];
    inputs_[i] = replaced != nullptr && same_place(source, *replaced) ? replacement : address_of(source);
    if (is_wide(source, *task_)) wide_input = i;
  }
  std::byte* target = address_of(step.place);
  std::byte* echo = step.echoes ? address_of(step.echo) : nullptr;
  if (task_->coding == Coding::kNarrowed) {
    bool wide = is_wide(step.place, *task_);
    return kernels::sum_narrowed({wide_input, step.divisor, store_for(step, *task_)}, {inputs_.data(), step.sources},
                                 step.bytes / sizeof(uint16_t), wide ? echo : target, wide ? target : nullptr);
  }
  kernels::reduce({task_->type, task_->op, step.divisor, store_for(step, *task_)}, {inputs_.data(), step.sources},
                  step.bytes >> std::countr_zero(size_of(task_->type)), target, echo);
}

// Saves a copy: the last input of a reduction is read where the transport holds it.
bool Block::consume(uint32_t index, std::span<const std::byte> message) {
  if (stage_ != nullptr) return false;
  const Step& step = schedule.steps[index];
  if (must_widen(index, message.size())) {
    kernels::widen(message.data(), message.size() / sizeof(uint16_t), address_of(step.place), store_for(step, *task_));
    states_[index].widened = true;
    return true;
  }
  if (step.place.space != Space::kScratch) {
    kernels::copy(address_of(step.place), message.data(), message.size(), store_for(step, *task_));
    return true;
  }
  if (step.successors != 1) return false;
  uint32_t successor = schedule.successors[step.first_successor];
  const Step& next = schedule.steps[successor];
  if (next.action != Action::kReduce || next.bytes != step.bytes || states_[successor].waits_for != 1) return false;
  reduce(next, &step.place, message.data());
  states_[successor].reduced = true;
  return true;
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
