// sennit's order, and those that it is compared with. All but sennit's are told each job's true times.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "bench/sharing/simulation/cluster.h"

namespace sennit::bench::simulation {

std::unique_ptr<Order> fair();

// The jobs' numbers, from first to last.
using Ranking = std::vector<size_t>;
std::unique_ptr<Order> fixed(const Ranking& ranking);

// By an index, least first.
Ranking rank_by(std::span<const Job> jobs, const std::function<double(const Job&)>& index);
inline double link_per_step(const Job& job) { return job.link; }
inline double link_in_all(const Job& job) { return static_cast<double>(job.steps) * job.link; }
inline double link_over_compute(const Job& job) { return job.link / job.compute; }

// These two simulate the jobs again and again, so no running job could use them.
// Swaps neighbours in the order of link_in_all for as long as that lowers the mean completion time.
Ranking after_swaps(std::span<const Job> jobs);
Ranking best_ranking(std::span<const Job> jobs);

// The ranking that the library's policy gives at the start, if it knows the rhythms and lengths.
Ranking sennit_ranking(std::span<const Job> jobs);

// The library's learner and policy, which see each job's traffic as it is simulated. `jobs` must outlive the order.
enum class Lengths : uint8_t { kUnknown, kDeclared };
std::unique_ptr<Order> sennit_order(std::span<const Job> jobs, Lengths lengths);

}  // namespace sennit::bench::simulation
