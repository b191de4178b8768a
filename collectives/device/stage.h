#pragma once

#include <vector>

#include "collectives/block.h"
#include "collectives/device/gpu.h"
#include "collectives/device/routes.h"

namespace sennit::device {

// The GPU's side of a block. Its copies and kernels run in the order in which they are queued, so a local step counts
// as done at once. Only what the network or the caller sees has to wait for the GPU to catch up.
// Used under the endpoint's lock.
class Stage final : private Batch, private Gpu::Watcher {
 public:
  explicit Stage(Block& block) : block_(block) {}

  // For the block's schedule. False if there is no memory for it yet.
  bool prepare(Gpu& gpu, Roster& roster, const Task& task, Gpu::Claim claim);
  std::byte* scratch() const { return lease_ ? lease_->scratch() : nullptr; }

  // A reduction, scaling or copy.
  void queue(const Step& step);

  // Whether a send or receive can be posted now. If not, `next_cleared` gives it later.
  bool clear(uint32_t index);
  std::optional<uint32_t> next_cleared();

  // Says what memory the transfer uses, and returns its address.
  std::byte* aim(uint32_t index, net::Transfer& transfer) const;

  // Whether a receive that has arrived counts as done. If not, `next_flushed` gives it later.
  bool land(uint32_t index);
  std::optional<uint32_t> next_flushed();

  // Puts what was queued on its way. True if the GPU has caught up.
  bool submit();

  // Drops what has not been issued. The memory goes back once the stage is no longer busy.
  void close();
  bool busy() const { return busy_; }

 private:
  struct Work {
    enum class Kind : uint8_t { kDownload, kUpload, kCopy, kCopyOnHost, kScale, kReduce };
    Kind kind;
    std::byte* target;
    uint64_t bytes;
    size_t first_source;
    size_t sources = 1;
    uint32_t divisor = 1;
  };
  struct Actions {
    std::vector<Work> list;
    std::vector<const void*> sources;

    void clear() {
      list.clear();
      sources.clear();
    }
  };
  struct Waiter {
    uint32_t step;
    uint64_t actions;  // how many must have been completed
  };
  struct Landing {
    uint32_t step;
    std::unique_ptr<net::Flush> flush;
  };

  const Memory* memory_of(const Place& place) const;
  bool on_host(const Place& place) const;
  std::byte* slot_of(uint32_t index) const { return lease_->staging() + routes_[index].slot; }
  net::Pinned* pin_of(const Place& place) const;
  void add(Work::Kind kind, std::byte* target, const std::byte* source, uint64_t bytes);

  void issue(cuda::Stream stream) override;
  void on_done() override;
  bool look() override;

  Block& block_;
  Gpu* gpu_ = nullptr;
  Roster* roster_ = nullptr;
  const Task* task_ = nullptr;  // null once closed
  std::optional<Arena::Lease> lease_;
  std::vector<Route> routes_;
  std::vector<uint64_t> filled_by_;  // for the owner of a slot: the count of actions that includes its download, or 0
  std::vector<Waiter> waiters_;
  std::vector<Landing> landings_;

  Actions queued_;
  uint64_t added_ = 0;
  uint64_t completed_ = 0;
  bool busy_ = false;

  // The worker reads these while the stage is busy.
  Actions submitted_;
  DataType type_ = DataType::kUint8;
  ReduceOp op_ = ReduceOp::kSum;
  alignas(8) decltype(Task::factor) factor_{};
};

}  // namespace sennit::device
