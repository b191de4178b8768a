// Generated jobs. A seed gives the same jobs with any standard library.
#pragma once

#include <cstdint>
#include <vector>

#include "bench/sharing/simulation/cluster.h"

namespace sennit::bench::simulation {

// Four jobs that start together on one link, with small whole numbers for their times and steps.
std::vector<Job> four_jobs(uint64_t seed);

struct Load {
  int hosts = 1000;
  int jobs = 2000;
  double jobs_per_host = 2;  // on average, if none slowed another
};

// Jobs that arrive at random and run side by side on ranges of hosts; docs/sharing-benchmarks.md gives the
// distributions. Where and when a job starts does not depend on how the others fare, so every order meets one trace.
std::vector<Job> cluster_trace(uint64_t seed, const Load& load);

}  // namespace sennit::bench::simulation
