#pragma once

#include <optional>

#include "collectives/pipeline/stage.h"

// Where to cut the layers into stages. With best(k, j) for the first j layers on the first k stages,
//
//   best(k + 1, j) = min over i of max(best(k, i), the cost of layers i to j - 1 on stage k).
//
// A cost is worked out only where a bound says that it could matter.
namespace sennit::pipeline {

// Stage k has the layers from cuts[k] to before cuts[k + 1].
using Cuts = std::vector<int>;

// The cuts whose slowest stage is fastest: exactly so if no stage can exceed kLongestExactStage. None if nothing fits.
std::optional<Cuts> balanced_cuts(const Problem& problem);

// The least memory with which some plan fits, if every device had that much.
Bytes least_memory(const Problem& problem);

}  // namespace sennit::pipeline
