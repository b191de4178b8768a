#include "bench/sharing/simulation/studies.h"

#include <algorithm>

#include "bench/sharing/simulation/orders.h"
#include "bench/sharing/simulation/traces.h"

namespace sennit::bench::simulation {
namespace {

using NamedOrders = std::vector<std::pair<std::string, std::unique_ptr<Order>>>;

NamedOrders usable_orders(std::span<const Job> jobs) {
  NamedOrders orders;
  orders.emplace_back("fair sharing", fair());
  orders.emplace_back("smallest step first", fixed(rank_by(jobs, link_per_step)));
  orders.emplace_back("sennit, nothing declared", sennit_order(jobs, Lengths::kUnknown));
  orders.emplace_back("least link time in all first", fixed(rank_by(jobs, link_in_all)));
  orders.emplace_back("sennit, steps declared", sennit_order(jobs, Lengths::kDeclared));
  return orders;
}

}  // namespace

std::vector<Nearness> compare_on_one_link(uint64_t seed, int cases) {
  std::vector<Nearness> found;
  for (int index = 0; index < cases; ++index) {
    std::vector<Job> jobs = four_jobs(seed * cases + index);
    NamedOrders orders = usable_orders(jobs);
    orders.emplace_back("sennit's first order, kept", fixed(sennit_ranking(jobs)));
    orders.emplace_back("most compute per link time first", fixed(rank_by(jobs, link_over_compute)));
    orders.emplace_back("swapping neighbours", fixed(after_swaps(jobs)));
    double best = mean_completion(jobs, run(jobs, *fixed(best_ranking(jobs))));
    found.resize(orders.size());
    for (size_t i = 0; i < orders.size(); ++i) {
      found[i].order = orders[i].first;
      found[i].ratio += mean_completion(jobs, run(jobs, *orders[i].second)) / best / cases;
    }
  }
  return found;
}

std::vector<Outcome> compare_on_cluster(std::span<const Job> jobs, double least_share) {
  std::vector<Outcome> outcomes;
  for (auto& [name, order] : usable_orders(jobs)) {
    // Fair sharing needs no minimum, and one would bend it.
    std::vector<double> ends = run(jobs, *order, outcomes.empty() ? 0 : least_share);
    Outcome outcome{.order = name, .mean_completion = mean_completion(jobs, ends)};
    for (size_t job = 0; job < jobs.size(); ++job) {
      double slowdown = (ends[job] - jobs[job].arrival) / jobs[job].alone();
      outcome.mean_slowdown += slowdown / static_cast<double>(jobs.size());
      outcome.worst_slowdown = std::max(outcome.worst_slowdown, slowdown);
    }
    outcomes.push_back(outcome);
  }
  return outcomes;
}

}  // namespace sennit::bench::simulation
