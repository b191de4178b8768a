#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <set>
#include <vector>

#include "collectives/roster.h"
#include "collectives/schedule.h"
#include "kernels/types.h"

namespace sennit {

class Block;

namespace device {
struct Access;
class Stage;
}  // namespace device

// What ended a block.
struct Setback {
  net::Failure failure;
  int peer = -1;          // -1: this rank itself
  net::Signature mine{};  // of the transfer that failed
};

// What the blocks of one call share, and whom they tell of their end. Either callback may reuse the block.
class Task {
 public:
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  DataType type = DataType::kUint8;
  ReduceOp op = ReduceOp::kSum;
  alignas(8) std::array<std::byte, 8> factor{};
  bool streaming = false;
  bool throttled = false;
  Coding coding = Coding::kPlain;
  int priority = 0;
  uint64_t ticket = 0;
  uint32_t sequence = 0;
  std::shared_ptr<const device::Access> device;  // null for host memory

  virtual ~Task() = default;
  virtual net::Signature signature_for(int peer, bool sending) const = 0;
  virtual void on_block_done(Block& block) = 0;
  // If the peer is a server, this must abandon it or cancel the block.
  virtual void on_block_failed(const Setback& setback) = 0;
  // Replaces a schedule that has a sequel with that.
  virtual void on_verdict(uint32_t /*name*/, const ServerSet& /*lost*/, Schedule& /*schedule*/) {}
};

// The one executor: it runs a schedule, starting each step when those before it are done.
class Block : public ListNode<> {
 public:
  Block();
  ~Block();

  // Fill this in before starting. It stays as it is, so a block can be run again.
  Schedule schedule;
  Time started;  // the scheduler's, if the task is throttled

  // `name` tells the block's messages from those of the call's other blocks. It may end before this returns.
  void start(Roster& roster, Task& task, uint32_t name);

  // On device buffers, with a stage that is prepared. A block that has had one always needs one.
  // Its messages have a sequence number that is `later` than the task's.
  void start(Roster& roster, Task& task, uint32_t name, device::Stage& stage, uint32_t later);

  // Stops all use of the call's memory, but for what a stage has given the GPU. No callback follows.
  void cancel();

  // Ends its transfers with a server that the roster has given up, as if they were done. If there were any, it returns
  // true, and may have ended.
  bool abandon(int server);

  // For its stage.
  std::byte* address_of(const Place& place) const;
  // Older operations go first, and within one the earlier blocks, so that its pipeline drains from the front.
  uint64_t age() const { return task_->ticket + std::min(name_, (1U << Engine::kBlockBits) - 1); }
  void on_stage_moved(const Error* failure);

  // Grows whenever anything of this block moves.
  uint64_t progress() const;
  void awaited_peers(std::set<int>& into) const;

 private:
  class Outgoing;
  class Incoming;

  void reset(Roster& roster, Task& task, uint32_t name);
  void run_ready();
  void start_sequel();
  void lease_scratch(uint64_t kept);
  void begin(uint32_t index);
  void begin_with_server(uint32_t index);
  void tally(const Step& step);
  void begin_on_device(uint32_t index);
  void post(uint32_t index);
  std::byte* aim(uint32_t index, net::Transfer& transfer) const;
  void end(uint32_t index);
  void post_send(uint32_t index);
  void post_receive(uint32_t index);
  void reduce(const Step& step, const Place* replaced = nullptr, const std::byte* replacement = nullptr);
  void copy(const Step& step);
  void pack(net::Send& send);
  // Whether a message of this size is the receive's elements as bfloat16, for a place that holds float32.
  bool must_widen(uint32_t index, uint64_t message_bytes) const;
  bool consume(uint32_t index, std::span<const std::byte> message);
  void on_transfer_done(uint32_t index);
  void on_transfer_failed(uint32_t index, const net::Failure& failure, const net::Signature& signature);
  void on_received(uint32_t index);
  void release_scratch();

  Roster* roster_ = nullptr;
  Task* task_ = nullptr;
  device::Stage* stage_ = nullptr;
  uint32_t name_ = 0;
  uint32_t sequence_ = 0;
  std::byte* scratch_ = nullptr;  // the stage's, or one of the next two
  net::Buffer pooled_scratch_;
  uint64_t pooled_bytes_ = 0;
  alignas(64) std::array<std::byte, 256> own_scratch_{};

  // Of Coding::kPacked: what the sends read, as bfloat16, unless that would lose bits. Releases wait for no room, so
  // this does not count as scratch memory, which would hold other operations back.
  net::Buffer packed_;
  bool tried_packing_ = false;

  struct StepState {
    uint32_t waits_for = 0;
    bool reduced = false;  // already, where its last input arrived
    bool failed = false;   // its transfer has, and the step has not ended
    bool widened = false;  // already, from where the transport held it
  };
  std::vector<StepState> states_;
  std::vector<uint32_t> ready_;  // every step enters once, so this never grows past the schedule's size
  uint32_t ready_count_ = 0;
  uint32_t begun_ = 0;
  uint32_t ended_ = 0;
  std::vector<const void*> inputs_;

  std::vector<std::unique_ptr<Outgoing>> sends_;
  std::vector<std::unique_ptr<Incoming>> receives_;
  size_t sends_used_ = 0;
  size_t receives_used_ = 0;
};

}  // namespace sennit
