#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "collectives/plan.h"

// The stages of plan_call: list the algorithms, cut the call for each, and price them.
namespace sennit::algorithms {

// A call, with the sizes that planning needs.
struct Problem {
  // Throws if the shape does not fit the cluster, or its bytes do not fit 64 bits.
  Problem(const Cluster& whole_cluster, const Shape& whole_shape, bool narrow = false);

  // Whether a block takes a piece of every rank's share, rather than a piece of one buffer.
  bool has_shares() const;

  const Cluster& cluster;
  const Shape& shape;
  int ranks;
  bool narrowed;  // all sizes are those of the same call on bfloat16
  uint64_t element_bytes;
  uint64_t length = 0;  // the bytes to cut: of the buffer, or of the largest share
  uint64_t total = 0;   // of the buffer, or of all shares
  bool empty = false;
  bool staged = false;  // cut it for a GPU, in place of as host memory is
};

// Offers every algorithm that the collective has within `choice`, as a plan that is not cut yet.
void list_candidates(const Problem& problem, AlgorithmChoice choice, const std::function<void(Plan)>& offer);

// Fills in the blocks and the window. False if the messages cannot be kept within their limit.
bool cut(const Problem& problem, Plan& plan);

// The bytes in flight for a plan whose blocks are known: the larger of the two, within a limit on blocks.
uint64_t window_of(const Plan& plan, uint64_t least_blocks, uint64_t least_bytes);

// The nominal time of a plan that is cut, in microseconds.
double estimate(const Problem& problem, const Plan& plan);

// What SENNIT_WIRE lets a call that is not narrowed yet become.
Coding coding_allowed(const Problem& problem);

// Whether this group's narrowed sums must all be formed in rank order.
bool narrows_in_rank_order(const Cluster& cluster);

// False for a narrowed sum that would leave the error bound of docs/wire.md, or spend the bytes saved on fewer rounds.
bool suits_wire(const Problem& problem, const Plan& plan);

// Empty unless servers can take part and would help. The servers in `lost` are left out.
std::optional<Plan> plan_with_servers(const Problem& problem, bool rank_order, const ServerSet& lost);

// The nominal speed of a host of workers, and what each server adds. One that shares a worker's link adds nothing.
double worker_mbps(const Cluster& cluster);
std::vector<double> usable_server_mbps(const Cluster& cluster);

// Whether every sum is formed in one pass over all ranks, in their order.
constexpr bool keeps_rank_order(Algorithm algorithm) { return algorithm <= Algorithm::kSplit; }

}  // namespace sennit::algorithms
