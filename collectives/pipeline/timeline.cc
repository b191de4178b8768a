#include "collectives/pipeline/timeline.h"

#include <algorithm>
#include <vector>

namespace sennit::pipeline {

// In round r, stage k runs the forward of microbatch r - k, and then the backward of microbatch r - (p - 1).
double step_time(std::span<const Passes> stages, int microbatches) {
  const int count = static_cast<int>(stages.size());
  const int simulated = std::min(microbatches, 4 * count);
  std::vector<double> busy_until(count);
  std::vector<double> forward_end(count);
  for (int round = 0; round < simulated + count - 1; ++round) {
    for (int stage = std::min(round, count - 1); stage >= 0 && round - stage < simulated; --stage) {
      const double arrival = stage == 0 ? 0 : forward_end[stage - 1];
      busy_until[stage] = forward_end[stage] = std::max(busy_until[stage], arrival) + stages[stage].forward;
    }
    if (round < count - 1) continue;
    double arrival = 0;
    for (int stage = count - 1; stage >= 0; --stage) {
      arrival = busy_until[stage] = std::max(busy_until[stage], arrival) + stages[stage].backward;
    }
  }
  double slowest = 0;
  for (const Passes& stage : stages) slowest = std::max(slowest, stage.forward + stage.backward);
  return busy_until[0] + (microbatches - simulated) * slowest;
}

}  // namespace sennit::pipeline
