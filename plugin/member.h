#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "plugin/comm.h"
#include "plugin/trace/timeline.h"

namespace sennit::plugin {

// Part of a vector in which member r owns the bytes from r * bytes_per_rank on.
struct Window {
  size_t bytes_per_rank = 0;
  size_t offset = 0;
  size_t bytes = 0;
};

// How many elements of the window each member owns. Throws if it leaves the vector or cuts an element.
void shares_of(const Window& window, int ranks, size_t element_bytes, std::vector<uint64_t>& into);

// One side of a call, with the handle that NCCL passes for it.
struct Operand {
  void* data = nullptr;
  const Registration* registration = nullptr;
};

// What a member that reduces on the GPU has loaded and set aside before it joins.
class GpuSeat {
 public:
  GpuSeat(std::shared_ptr<Engine> engine, cuda::Context context, int pointer_kinds);
  GpuSeat(const GpuSeat&) = delete;
  GpuSeat& operator=(const GpuSeat&) = delete;
  ~GpuSeat();

  cuda::Context context() const;
  int pointer_kinds() const { return pointer_kinds_; }

 private:
  const std::shared_ptr<Engine> engine_;  // owns `gpu_`
  device::Gpu& gpu_;
  const int pointer_kinds_;
};

// One head's membership of a CollNet group. Every call is posted at once, and the engine pipelines those in flight.
// Thread-safe.
class Member final : public Comm {
 public:
  // The endpoint is the group's. `used` is set by the first call, and must outlive the member.
  // Without a seat it reduces on the CPU.
  Member(std::unique_ptr<Group> group, net::Endpoint& endpoint, int priority, std::atomic<bool>& used,
         std::unique_ptr<GpuSeat> seat);

  Request* all_reduce(Operand input, Operand output, size_t count, DataType type, ReduceOp op);

  // `share` points at this member's part of the window, and is ignored if that is empty.
  Request* all_gather(Operand share, Operand whole, const Window& window);
  Request* reduce_scatter(Operand whole, Operand share, const Window& window, DataType type, ReduceOp op);

 private:
  struct Slot final : Request {
    Member* member = nullptr;
    Operation* operation = nullptr;  // null while the slot is free, and once a failed call has ended
    std::optional<Error> failure;
    Region input;
    Region output;
    Collective collective = {};
    std::optional<Time> posted;  // only under SENNIT_TRACE

    std::optional<size_t> test() override;
  };

  // These need `mutex_`.
  Shape& begin_call(Collective collective, DataType type, ReduceOp op);
  Request* post(Operand input, size_t input_bytes, Operand output, size_t output_bytes);
  void trace(const Slot& finished, size_t bytes);

  net::Endpoint& endpoint() const override { return endpoint_; }
  void require_usable(const void* data) const override;
  void stop_using(const Registration& registered) override;

  const std::unique_ptr<GpuSeat> seat_;
  const std::unique_ptr<Group> group_;
  net::Endpoint& endpoint_;
  std::atomic<bool>& used_;
  std::mutex mutex_;
  Call call_;  // reused, so that its shares are allocated once
  std::deque<Slot> slots_;
  std::vector<Slot*> free_;
  std::optional<Row> row_;
};

}  // namespace sennit::plugin
