// A job that computes and all-reduces in turn, beside others. Compute is a sleep, as it is for a host whose accelerator
// does the work. All jobs must share a monotonic clock, as network namespaces on one machine do.
#pragma once

#include "bench/programs/sweep.h"

namespace sennit::bench {

// A program's main. Each rank prints a line when it is connected, and reads the time to start from standard input. At
// the end rank 0 prints {"ends": [...]}, the seconds from the start to the end of each step.
int run_steps(int argc, char** argv, std::vector<Flag> flags, const Connect& connect);

}  // namespace sennit::bench
