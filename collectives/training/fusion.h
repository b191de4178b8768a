#pragma once

#include <vector>

#include "collectives/training/schedule.h"

// Ways to join tensors into bundles. A bundle holds tensors of one kind that are neighbours, within that kind, in order
// of first use or of readiness.
namespace sennit::training {

// Each bundle holds at most `threshold` bytes besides its largest tensor. So small tensors ride with a large one.
Fusion fuse_by_size(const Problem& problem, Bytes threshold);

// A constant buffer, as other libraries have one for each kind. It takes gradients as they become ready, and leaves
// when the next would bring it over `capacity` bytes.
Fusion fuse_into_buffers(const Problem& problem, Bytes capacity);

// The groups, in order of readiness, whose all-reduces end soonest on a link that takes one at a time. With r the ready
// times, the first j gradients can have been summed by
//
//   E(j) = min over i < j of max(E(i), r(j)) + cost of gradients i + 1 to j.
//
// That is exact for one kind. Several are each fused as if they had the link to themselves.
Fusion fuse_by_recurrence(const Problem& problem);

// The fusions that are worth scoring, no two alike.
struct Fusions {
  explicit Fusions(const Problem& problem);

  std::vector<Fusion> all;
  size_t by_size = 0;  // so many lead, whose bundles have one greatest size; the rest are fitted to the times
};

}  // namespace sennit::training
