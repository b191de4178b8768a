#pragma once

#include <vector>

#include "collectives/training/schedule.h"

namespace sennit::training {

struct Timeline {
  std::vector<Time> ends;  // of each operation
  Time step = 0;           // when both the next forward and the last operation are over
};

// Runs a schedule as the executor does. It knows nothing of how schedules are found.
//
// Operations are launched in order, each once its bundle is ready; control waits for the end of backward. An in-order
// link runs them as launched. A preemptive link always works on the highest priority, then the earliest launched, of
// those that can run: an all-gather after its reduce-scatter, and control after every reduction if norms are needed.
// An operation ends a latency after its link time, and each launch delays all later ones, and the end of backward, by
// the link's host time.
// A tensor's forward starts when its bundle has arrived, the previous tensor's forward is over and the gap has passed,
// and after control if norms are needed.
//
// The schedule must be well formed: blocks tile the bundles, and each has an all-reduce or both halves, in order.
Timeline simulate(const Problem& problem, const Fusion& fusion, const Schedule& schedule);

// No schedule of these bundles gives a shorter step.
Time lower_bound(const Problem& problem, const Fusion& fusion);

}  // namespace sennit::training
