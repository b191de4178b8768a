#pragma once

#include "base/recycler.h"
#include "collectives/operation.h"
#include "collectives/servers/pool.h"
#include "collectives/throttle.h"

namespace sennit {

class DeviceScheduler;

// Decides which blocks of a group's operations are in flight: by priority, then age, within a window.
//
// No order of priorities can deadlock, because the oldest open operation always has its lowest open block in flight,
// whatever the window and the memory say. Some rank's is the lowest of all, and every rank that has not finished that
// block is running it. The same rule keeps a low priority moving.
// Operations on device buffers have a window of their own, and DeviceScheduler starts their blocks.
class Scheduler {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void on_finished(Operation& operation) = 0;
    // Must call `stop`, or for a server `abandon`.
    virtual void on_failed(const Operation& operation, const Setback& setback) = 0;
    // After a `stop` that left it `draining`.
    virtual void on_drained() = 0;
    // The GPU may be waiting for streams that are held. Must call `stop`, and let them go.
    virtual void on_stalled(const Error& error) = 0;
  };

  Scheduler(Roster& roster, const Cluster& cluster, servers::Pool& pool, Listener& listener);
  ~Scheduler();

  // Once, before the first operation on device buffers.
  void use(device::Gpu& gpu);
  device::Gpu* gpu() const;

  // The operation may finish before this returns.
  void submit(Operation& operation);

  // Lets every block go on without a server that the roster has given up.
  void abandon(int server);

  // Cancels and forgets every operation.
  void stop();
  // Whether the GPU still has work of those.
  bool draining() const;

  // Oldest first.
  const List<Operation, ByAge>& collectives() const { return in_order_; }
  const List<Operation, ByAge>& independents() const { return independent_; }

  // The collectives from the first fenced one on. There are some only while an older one is open.
  const List<Operation, ByAge>& fenced_off() const { return fenced_off_; }

  void on_block_done(Operation& operation, Block& block);
  void on_block_failed(Operation& operation, const Setback& setback) { listener_.on_failed(operation, setback); }
  void on_verdict(Operation& operation, uint32_t block, const ServerSet& lost, Schedule& into);

 private:
  friend class DeviceScheduler;

  bool must_wait(const Operation& operation) const;
  void admit(Operation& operation);
  void finish(Operation& operation);
  void open_fence();
  void fill();
  Operation* next_to_start();
  void start_block(Operation& operation);
  void retire(Operation& operation, Block& block);

  Roster& roster_;
  const Cluster& cluster_;
  servers::Pool& pool_;
  Listener& listener_;
  List<Operation, ByAge> in_order_;
  List<Operation, ByAge> independent_;
  List<Operation, ByAge> fenced_off_;
  List<Operation, ByUrgency> by_urgency_;  // those of in_order_ on host memory
  List<Operation, ByUrgency> hungry_;      // independent ones that may have room for a block
  Recycler<Block> blocks_{64};
  Throttle throttle_;
  std::unique_ptr<DeviceScheduler> device_;
  bool filling_ = false;
};

}  // namespace sennit
