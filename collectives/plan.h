#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/settings.h"
#include "collectives/schedule.h"
#include "collectives/shape.h"

// Pure functions from a call to the steps that carry it out. Nothing here is measured, so equal arguments give all
// ranks the same plan, in every run.
namespace sennit {

// What a rank tells the others when a group starts. Nominal values only.
struct Member {
  uint64_t host_id = 0;
  uint64_t kernel_id = 0;  // ranks with the same kernel share its cores
  int32_t kernel_cores = 1;
  int32_t speed_mbps = 0;  // of its NICs together; 0 if unknown
  bool shares_memory = false;
  bool loopback_only = false;
};

// A group's members and the settings that they share.
struct Cluster {
  std::vector<Member> members;
  bool deterministic = false;
  AlgorithmChoice algorithm = AlgorithmChoice::kAuto;
  int radix = 2;
  uint64_t block_size = 0;

  int size() const { return static_cast<int>(members.size()); }
};

// How a call is cut and routed. Blocks are independent of each other, and every rank starts them in order.
struct Plan {
  uint32_t blocks = 1;       // at least 1; differs between ranks only for an uneven all-to-all
  uint64_t block_bytes = 0;  // what one block counts against the window
  uint64_t window_bytes = 0;  // how much of a group's traffic to keep in flight
  // The planner's own fields follow.
};

// For every collective but send and receive. With `rank_order`, as under SENNIT_DETERMINISTIC.
// No rank's part can end before every rank has started its own, even with nothing to move: so ranks that disagree
// about a call always meet, and none reports success.
Plan plan_call(const Cluster& cluster, const Shape& shape, bool rank_order = false);

// Replaces the contents of `into`, and allocates nothing once its vectors have grown.
void build_schedule(const Cluster& cluster, const Shape& shape, const Plan& plan, int rank, uint32_t block,
                    Schedule& into);

// For the log: the algorithm, the block size and the count of blocks.
std::string describe(const Plan& plan);

}  // namespace sennit
