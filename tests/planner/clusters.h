#pragma once

#include <vector>

#include "collectives/algorithms/choice.h"

namespace sennit::test {

// Rank r is on host_of(r). Each host has a kernel of its own.
template <class HostOf>
Cluster cluster_of(int ranks, HostOf host_of, Member like = {0, 0, 64, 10000, true, false}) {
  Cluster cluster;
  for (int rank = 0; rank < ranks; ++rank) {
    like.host_id = like.kernel_id = host_of(rank);
    cluster.members.push_back(like);
  }
  prepare(cluster);
  return cluster;
}

inline Cluster hosts_of(int hosts, int ranks_per_host) {
  return cluster_of(hosts * ranks_per_host, [&](int rank) { return rank / ranks_per_host; });
}

inline Shape shape_of(Collective collective, uint64_t count, DataType type = DataType::kFloat32) {
  Shape shape;
  shape.collective = collective;
  shape.type = type;
  shape.count = count;
  return shape;
}

// Every plan that the cost model or a radix setting of 2 to 5 could choose.
inline std::vector<Plan> all_plans(Cluster cluster, const Shape& shape, bool narrowed = false) {
  std::vector<Plan> plans;
  algorithms::Problem problem(cluster, shape, narrowed);
  auto keep = [&](Plan plan) {
    for (const Plan& kept : plans) {
      if (kept.algorithm == plan.algorithm && kept.radix == plan.radix && kept.owners == plan.owners) return;
    }
    if (algorithms::cut(problem, plan)) plans.push_back(plan);
  };
  algorithms::list_candidates(problem, AlgorithmChoice::kAuto, keep);
  for (cluster.radix = 2; cluster.radix <= 5; ++cluster.radix) {
    algorithms::list_candidates(problem, AlgorithmChoice::kRadix, keep);
  }
  return plans;
}

}  // namespace sennit::test
