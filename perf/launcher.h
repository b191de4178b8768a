#pragma once

#include <functional>

#include "perf/job.h"

namespace sennit::perf {

// Blocks until every process has come, and gives the group of all of them.
using Join = std::function<OwnedGroup()>;

// Forks `count` processes that each exit with the result of `run`, and returns the highest of their statuses.
// Signals are passed on to them, one's failure ends the rest, and none outlives this process.
// Call it before any thread starts.
int launch_local(int count, const std::function<int(int process, const Join& join)>& run);

}  // namespace sennit::perf
