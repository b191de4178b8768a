// The two comparisons of orders that the benchmark reports and the tests check.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "bench/sharing/simulation/cluster.h"

namespace sennit::bench::simulation {

struct Nearness {
  std::string order;
  double ratio = 0;  // of its mean completion time to that of the best fixed order, averaged over the cases
};

// On cases of four_jobs(), with no minimum share.
std::vector<Nearness> compare_on_one_link(uint64_t seed, int cases);

struct Outcome {
  std::string order;
  double mean_completion = 0;
  // A job's slowdown is its completion time over its time alone.
  double mean_slowdown = 0;
  double worst_slowdown = 0;
};

std::vector<Outcome> compare_on_cluster(std::span<const Job> jobs, double least_share);

}  // namespace sennit::bench::simulation
