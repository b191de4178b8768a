#pragma once

#include <vector>

#include "collectives/training/schedule.h"

// Ways to join tensors into bundles. A bundle holds tensors of one kind that are neighbours, within that kind, in order
// of first use.
namespace sennit::training {

// Each bundle holds at most `threshold` bytes besides its largest tensor. So small tensors ride with a large one.
Fusion fuse_by_size(const Problem& problem, Bytes threshold);

// The fusions that are worth scoring, no two alike.
struct Fusions {
  explicit Fusions(const Problem& problem);

  std::vector<Fusion> all;
  size_t by_size = 0;  // so many lead, from one bundle per kind down to no fusion; the rest follow forward's deadlines
};

}  // namespace sennit::training
