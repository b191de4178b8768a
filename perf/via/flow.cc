#include "perf/via/flow.h"

#include <cstring>

namespace sennit::perf {

Pipe::Pipe(Net& net, End end, void* comm, int tag, uint64_t buffer_bytes)
    : net_(net),
      end_(end),
      comm_(comm),
      tag_(tag),
      buffer_(buffer_bytes),
      memory_(net.register_memory(comm, buffer_.data(), buffer_bytes)) {}

Pipe::~Pipe() {
  net_.deregister_memory(comm_, memory_);
  if (end_ == End::kSender) {
    net_.close_send(comm_);
  } else {
    net_.close_receive(comm_);
  }
}

void Pipe::restart(uint64_t slot_bytes) {
  slot_bytes_ = slot_bytes;
  depth_ = buffer_.size() / slot_bytes;
  first_ += posted_;
  posted_ = finished_ = 0;
}

bool Pipe::take(void* request) {
  if (request != nullptr) requests_.at(index_of(posted_++)) = request;
  return request != nullptr;
}

bool Pipe::post_send(uint64_t bytes) { return take(net_.send(comm_, slot(posted_), bytes, tag_, memory_)); }

bool Pipe::post_receive() { return take(net_.receive(comm_, slot(posted_), slot_bytes_, tag_, memory_)); }

bool Pipe::poll() {
  uint64_t oldest = index_of(finished_);
  if (finished_ == posted_ || !net_.test(requests_.at(oldest), sizes_.at(oldest))) return false;
  ++finished_;
  return true;
}

void Flow::restart(Pipe* from, Pipe* to, uint64_t slot_bytes) {
  from_ = from;
  to_ = to;
  for (Pipe* pipe : {from, to}) {
    if (pipe != nullptr) pipe->restart(slot_bytes);
  }
  steps_.clear();
  next_ = expected_ = consumed_ = 0;
}

void Flow::add(const Step& step) {
  steps_.push_back(step);
  if (step.receives) ++expected_;
}

bool Flow::progress(const Arithmetic& arithmetic) {
  bool moved = false;
  while (from_ != nullptr && from_->posted() < std::min(expected_, consumed_ + from_->depth()) &&
         from_->post_receive()) {
    moved = true;
  }
  for (Pipe* pipe : {from_, to_}) {
    if (pipe != nullptr && pipe->poll()) moved = true;
  }
  if (next_ == steps_.size()) return moved;
  const Step& step = steps_[next_];
  if (!computed_ && !ready(step)) return moved;
  if (!computed_) compute(step, arithmetic);
  computed_ = step.sends && !to_->post_send(step.bytes);
  if (!computed_) ++next_;
  return moved || !computed_;
}

bool Flow::ready(const Step& step) const {
  return (!step.receives || consumed_ < from_->finished()) &&
         (!step.sends || to_->posted() < to_->finished() + to_->depth());
}

void Flow::compute(const Step& step, const Arithmetic& arithmetic) {
  std::byte* outgoing = step.sends ? to_->slot(to_->posted()) : nullptr;
  const std::byte* source = step.input;
  if (step.receives) {
    if (uint64_t bytes = from_->received_bytes(consumed_); bytes != step.bytes) {
      stop(Exit::kLibrary, "the plugin reported {} bytes for a message of {}", bytes, step.bytes);
    }
    source = from_->slot(consumed_++);
  }
  if (step.receives && step.input != nullptr) {
    bool last = step.output != nullptr;
    arithmetic.combine(last ? step.output : outgoing, source, step.input, step.bytes, last, last ? outgoing : nullptr);
    return;
  }
  for (std::byte* to : {outgoing, step.output}) {
    if (to == nullptr) continue;
    if (step.receives) {
      std::memcpy(to, source, step.bytes);
    } else {
      arithmetic.load(to, source, step.bytes);
    }
  }
}

}  // namespace sennit::perf
