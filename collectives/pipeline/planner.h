#pragma once

#include "collectives/pipeline/cuts.h"

// Chooses a pipeline's cuts and each layer's mode together. The same problem always gives the same plan.
namespace sennit::pipeline {

struct Plan {
  std::vector<Stage> stages;
  double step = 0;
};

// Starts from the balanced cuts, and shifts them while that shortens the step: filling and draining the pipeline make
// a slow stage cost more in some places than in others. Where there are few cuts, it tries them all. Throws, with the
// least memory that would do, if nothing fits.
Plan plan(const Problem& problem);

// The times and memory of given cuts, with a mode for every layer. They need not fit.
Plan assess(const Problem& problem, const Cuts& cuts, const Modes& modes);

}  // namespace sennit::pipeline
