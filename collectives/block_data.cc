// The steps of a block that touch its elements in host memory: copies, sums, and the 16-bit wire's conversions.
#include <bit>
#include <cstring>

#include "collectives/block.h"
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

}  // namespace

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

}  // namespace sennit
