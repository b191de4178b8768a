#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "perf/via/arithmetic.h"
#include "perf/via/host.h"
#include "perf/via/plugin.h"
#include "perf/via/proxy.h"

namespace sennit::perf {

// One end of a one-way connection, with its registered buffer cut into slots that are used in turn.
class Pipe {
 public:
  enum class End : uint8_t { kSender, kReceiver };

  // Takes over `comm`. `tag` is the sender's rank.
  Pipe(Net& net, End end, void* comm, int tag, uint64_t buffer_bytes);
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe();

  // Starts an operation; nothing may be in flight. Messages are numbered from 0 again.
  void restart(uint64_t slot_bytes);

  uint64_t depth() const { return depth_; }
  uint64_t posted() const { return posted_; }
  uint64_t finished() const { return finished_; }
  std::byte* slot(uint64_t message) const { return buffer_.data() + index_of(message) * slot_bytes_; }
  uint64_t received_bytes(uint64_t message) const { return static_cast<uint64_t>(sizes_.at(index_of(message))); }

  // Each returns false if the plugin did not take it. A receive offers the whole slot.
  bool post_send(uint64_t bytes);
  bool post_receive();

  // Tests the oldest message, and returns whether it ended.
  bool poll();

 private:
  uint64_t index_of(uint64_t message) const { return (first_ + message) % depth_; }
  bool take(void* request);

  Net& net_;
  End end_;
  void* comm_;
  int tag_;
  HostBuffer buffer_;
  void* memory_;
  uint64_t slot_bytes_ = 0;
  uint64_t depth_ = kSteps;
  uint64_t first_ = 0;
  uint64_t posted_ = 0;
  uint64_t finished_ = 0;
  std::array<void*, kSteps> requests_{};
  std::array<int, kSteps> sizes_{};
};

// One slice of work for NCCL's kernel. With both a message and an input it reduces them.
struct Step {
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  uint64_t bytes = 0;
  bool receives = false;
  bool sends = false;
};

// One channel's part of an operation: steps that run in order, between up to two pipes.
class Flow {
 public:
  // A pipe that no step uses may be null.
  void restart(Pipe* from, Pipe* to, uint64_t slot_bytes);
  void add(const Step& step);

  bool progress(const Arithmetic& arithmetic);
  bool done() const { return next_ == steps_.size() && (to_ == nullptr || to_->finished() == to_->posted()); }

 private:
  bool ready(const Step& step) const;
  void compute(const Step& step, const Arithmetic& arithmetic);

  Pipe* from_ = nullptr;
  Pipe* to_ = nullptr;
  std::vector<Step> steps_;
  size_t next_ = 0;
  bool computed_ = false;  // the next step only lacks its send
  uint64_t expected_ = 0;
  uint64_t consumed_ = 0;
};

}  // namespace sennit::perf
