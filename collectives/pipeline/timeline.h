#pragma once

#include <span>

namespace sennit::pipeline {

// Of one microbatch on one stage.
struct Passes {
  double forward = 0;
  double backward = 0;
};

// The time from the first forward to the last backward under 1F1B, where stage k of p runs p - k forwards and then
// takes turns. Beyond four microbatches for each stage, every further one counts as the slowest stage's time.
double step_time(std::span<const Passes> stages, int microbatches);

}  // namespace sennit::pipeline
