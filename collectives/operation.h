#pragma once

#include <atomic>
#include <optional>

#include "base/clock.h"
#include "collectives/block.h"
#include "collectives/call.h"
#include "collectives/plan.h"

namespace sennit {

class Group;
class Scheduler;

// No schedule of a collective uses these. The second tells a sender that a receive on device buffers is ready.
inline constexpr uint32_t kPointToPointTag = 0xffff;
inline constexpr uint32_t kReadyToReceiveTag = 0xfffe;

struct ByAge;
struct ByUrgency;
struct ByTurn;
struct ByOwner;

// Hears of the end of an operation that nobody will collect. `failure` is null if all went well, and `peer` is the
// other end of a send or receive. It runs under the endpoint's lock.
struct Observer {
  void (*on_end)(void* context, int fault, const char* failure, int peer) = nullptr;
  void* context = nullptr;
};

// A posted call. Operations are reused, and one that gets the same call again keeps its plan and its schedule.
class Operation final : public Task,
                        public ListNode<ByAge>,
                        public ListNode<ByUrgency>,
                        public ListNode<ByTurn>,
                        public ListNode<ByOwner> {
 public:
  Group* group = nullptr;
  Scheduler* scheduler = nullptr;

  // What prepare works out.
  Shape shape;
  net::Signature signature;
  Extents extents;
  Plan plan;
  uint32_t tag = 0;  // of a send or receive

  // Ranks need not start these in the same order as the others, so they never wait for room behind one.
  bool independent = false;

  // Starts only when every collective before it has ended.
  bool fenced = false;

  // With all its group's servers it would use some. Its plan then depends on which are left out.
  bool wants_servers = false;

  Observer observer;

  // The parts of a held all-reduce.
  Operation* parent = nullptr;    // ends with the last of its children, which no caller sees
  uint64_t children = 0;          // that have not ended
  Operation* follower = nullptr;  // starts when this ends
  Operation** mention = nullptr;  // cleared when this ends

  // The scheduler's.
  uint32_t next_block = 0;
  uint32_t blocks_in_flight = 0;
  List<Block> blocks;
  Block only_block;  // of a call that has just one
  bool only_block_built = false;
  bool at_gate = false;  // see device_scheduler.h

  bool has_more() const { return next_block < plan.blocks; }
  // What one of its blocks counts against the window, and all in flight.
  uint64_t cost_of_block() const { return std::max({plan.block_bytes, plan.window_bytes / kMostBlocks, uint64_t{1}}); }
  uint64_t load() const { return blocks_in_flight * cost_of_block(); }
  // `ahead` is the load of this operation and the more urgent ones.
  bool fits_window(uint64_t ahead) const { return ahead == 0 || ahead + cost_of_block() <= plan.window_bytes; }

  // How many sequence numbers a send or receive takes.
  uint32_t sequences() const { return shape.on_device ? plan.blocks + 1 : 1; }

  // Whether work in the caller's stream has yet to end.
  bool awaits_stream() const;

  // What streams that are held for its end wait for, or 0. See device/marks.h.
  uint64_t mark = 0;
  void pass_mark();

  // The watchdog's.
  uint64_t progress_seen = 0;
  Duration stalled_for{};
  std::optional<Duration> timeout;  // in place of the group's; kNoTimeout for none
  static constexpr Duration kNoTimeout = Duration::max();

  // Written under the lock. has_ended may be asked without it.
  bool done = false;
  bool failed = false;
  bool has_ended() { return std::atomic_ref(done).load(std::memory_order_acquire); }
  void end(bool failure) {
    failed = failure;
    if (shape.on_device) {
      device.reset();
      pass_mark();
    }
    std::atomic_ref(done).store(true, std::memory_order_release);
  }

  // Checks and plans the call, and resets all the above but `group` and `scheduler`. Throws on bad arguments.
  // `generation` changes whenever the cluster does.
  void prepare(const Call& call, const Cluster& cluster, int rank, unsigned generation, bool rank_order);

  // Only before it starts.
  void leave_out(const ServerSet& lost, const Cluster& cluster);

  void build(const Cluster& cluster, int rank, uint32_t block, Schedule& into) const;

  net::Signature signature_for(int peer, bool sending) const override;
  void on_block_done(Block& block) override;
  void on_block_failed(const Setback& setback) override;
  void on_verdict(uint32_t name, const ServerSet& lost, Schedule& schedule) override;

 private:
  // A block takes at least this share of the window, which bounds the tiny operations in flight.
  static constexpr uint64_t kMostBlocks = 64;

  void plan_anew(const Shape& wanted, const Cluster& cluster, int rank, bool rank_order);
  void follow(const Plan& chosen);

  unsigned planned_for_ = 0;  // the generation; 0 for none
  bool rank_order_ = false;
  ServerSet left_out_;
  net::Signature own_signature_;
};

}  // namespace sennit
