#pragma once

#include <array>

#include "base/recycler.h"
#include "collectives/device/stage.h"
#include "collectives/scheduler.h"

namespace sennit {

// The part of a group's scheduler that starts the blocks of operations on device buffers.
//
// Such an operation first waits for its stream, and then passes a gate: a barrier of its ranks that needs no memory.
// So it takes no room in any window until it can run on all of them, and holds up no other.
// Past the gate, blocks start by priority, then age, within the window and the GPU's memory. All ranks agree on whose
// turn is the earliest, and that operation always gets a block, so the argument in scheduler.h holds here too.
class DeviceScheduler final : private device::Gpu::Client {
 public:
  DeviceScheduler(Scheduler& scheduler, device::Gpu& gpu);

  device::Gpu& gpu() const { return gpu_; }

  // Call `fill` afterwards.
  void admit(Operation& operation);
  void fill();
  void on_block_done(Operation& operation, Block& block);

  // Cancels the operation's blocks and forgets it. What the GPU has been given may still be running.
  void cancel(Operation& operation);
  bool draining() const { return !draining_.empty(); }

 private:
  struct StagedBlock : Block {
    device::Stage stage{*this};
  };

  bool start_next();
  bool try_to_start(Operation& operation, device::Gpu::Claim claim);
  void open_gate(Operation& operation);
  void let_through(Operation& operation);
  void build_gate(const Operation& operation, Schedule& into) const;
  void retire(Operation& operation, StagedBlock& block);
  void forget(Operation& operation);
  void detach_if_idle();

  void on_gpu_news() override;
  void on_gpu_stalled(const Error& error) override { scheduler_.listener_.on_stalled(error); }

  Scheduler& scheduler_;
  device::Gpu& gpu_;
  const Plan gate_plan_;
  size_t open_ = 0;

  // An operation is in one of these, or at its gate.
  List<Operation, ByUrgency> unready_;
  List<Operation, ByUrgency> ready_;
  List<Operation, ByUrgency> running_;

  std::array<List<Operation, ByTurn>, 2> by_turn_;  // of those running: collectives, and sends and receives
  Recycler<StagedBlock> blocks_{64};
  List<Block> draining_;
  bool filling_ = false;
};

}  // namespace sennit
