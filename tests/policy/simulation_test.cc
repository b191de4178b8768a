#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <set>

#include "bench/sharing/simulation/orders.h"
#include "bench/sharing/simulation/studies.h"
#include "bench/sharing/simulation/traces.h"
#include "tests/support/effort.h"

namespace sennit::bench::simulation {
namespace {

using Times = std::vector<double>;

auto are(const Times& times) { return testing::Pointwise(testing::DoubleNear(1e-6), times); }

enum : size_t { kA, kB, kC };
std::vector<Job> three_jobs() { return {{2, 4, 5}, {1, 3, 3}, {3, 2, 7}}; }

TEST(ThreeJobs, ShareFairly) { EXPECT_THAT(run(three_jobs(), *fair()), are({47, 23.5, 49.5})); }

TEST(ThreeJobs, SmallestStepFirst) {
  Ranking ranking = rank_by(three_jobs(), link_per_step);
  EXPECT_EQ(ranking, (Ranking{kC, kB, kA}));
  EXPECT_THAT(run(three_jobs(), *fixed(ranking)), are({51, 18, 35}));
}

TEST(ThreeJobs, LeastLinkTimeInAllFirst) {
  Ranking ranking = rank_by(three_jobs(), link_in_all);
  EXPECT_EQ(ranking, (Ranking{kB, kC, kA}));
  EXPECT_THAT(run(three_jobs(), *fixed(ranking)), are({52, 12, 39}));
}

TEST(ThreeJobs, SwapsFindTheBestOrder) {
  Ranking ranking = after_swaps(three_jobs());
  EXPECT_EQ(ranking, (Ranking{kB, kA, kC}));
  EXPECT_EQ(best_ranking(three_jobs()), ranking);
  Times ends = run(three_jobs(), *fixed(ranking));
  EXPECT_THAT(ends, are({38, 12, 50}));
  EXPECT_NEAR(mean_completion(three_jobs(), ends), 33.33, 0.01);
}

// An index that put A before C would be further from the best order on random cases.
TEST(ThreeJobs, ThePolicyIsOneSwapFromTheBestOrder) {
  EXPECT_EQ(sennit_ranking(three_jobs()), (Ranking{kB, kC, kA}));
  std::vector<Job> jobs = three_jobs();
  EXPECT_LT(mean_completion(jobs, run(jobs, *sennit_order(jobs, Lengths::kDeclared))), 34.34);
}

TEST(FourJobs, ThePolicyComesCloseToTheBestOrder) {
  std::map<std::string, double> ratios;
  for (const auto& [order, ratio] : compare_on_one_link(/*seed=*/0, test::full_run() ? 2000 : 60))
    ratios[order] = ratio;
  Times worst_first;
  for (const char* order : {"fair sharing", "most compute per link time first", "smallest step first",
                            "least link time in all first", "swapping neighbours"}) {
    worst_first.push_back(ratios.at(order));
  }
  EXPECT_TRUE(std::ranges::is_sorted(worst_first, std::greater())) << testing::PrintToString(worst_first);
  EXPECT_NEAR(worst_first.front(), 1.164, 0.05);
  EXPECT_NEAR(worst_first.back(), 1, 0.002);
  EXPECT_LT(ratios.at("sennit, steps declared"), 1.01);
  EXPECT_LT(ratios.at("sennit's first order, kept"), 1.01);
  EXPECT_LT(ratios.at("sennit, nothing declared"), ratios.at("smallest step first") + 0.005);
}

TEST(Cluster, JobsOnOtherHostsDoNotMeet) {
  std::vector<Job> jobs = {{1, 2, 3, {0, 1}}, {1, 2, 3, {2, 3}, /*arrival=*/5}, {1, 2, 0, {0}, /*arrival=*/2}};
  EXPECT_THAT(run(jobs, *fair()), are({9, 14, 2}));
}

TEST(Cluster, AJobThatIsHeldBackOnOneLinkLeavesItsOthersFree) {
  std::vector<Job> chain = {{0, 1, 1, {0}}, {0, 1, 1, {0, 1}}, {0, 1, 1, {1}}};
  EXPECT_THAT(run(chain, *fixed({0, 1, 2})), are({1, 2, 1}));
  EXPECT_THAT(run(chain, *fixed({1, 0, 2})), are({2, 1, 2}));
  chain.push_back({0, 1, 1, {0}});
  EXPECT_THAT(run(chain, *fair()), are({3, 3, 1.5, 3}));
}

TEST(Cluster, TheLastJobKeepsItsMinimumShare) {
  std::vector<Job> jobs = {{0, 100, 1}, {0, 1, 1}};
  EXPECT_THAT(run(jobs, *fixed({0, 1}), 0.05), are({101, 20}));
  EXPECT_THAT(run(jobs, *fixed({0, 1}), 0.9), are({101, 2}));
}

TEST(Cluster, TwoEqualJobsFallIntoStepUnderThePolicy) {
  std::vector<Job> jobs(2, {0.1, 0.09, 1000});
  EXPECT_THAT(run(jobs, *sennit_order(jobs, Lengths::kUnknown)), are({190, 190.09}));
  EXPECT_THAT(run(jobs, *fair()), are({280, 280}));
}

TEST(Cluster, DeclaredLengthsCutTheMeanByAFifth) {
  std::vector<Job> jobs = {{0.02, 0.08, 20}, {0.02, 0.08, 5}, {0.02, 0.08, 40}, {0.02, 0.08, 10}};
  Times ends = run(jobs, *sennit_order(jobs, Lengths::kDeclared), 0.03);
  EXPECT_TRUE(ends[1] < ends[3] && ends[3] < ends[0] && ends[0] < ends[2]);
  EXPECT_LT(mean_completion(jobs, ends), 0.8 * mean_completion(jobs, run(jobs, *fair())));
}

Load test_load() { return test::full_run() ? Load{} : Load{.hosts = 100, .jobs = 200}; }

TEST(Trace, FollowsItsSeedAndOverlapsInPart) {
  std::vector<Job> jobs = cluster_trace(1, test_load());
  EXPECT_EQ(jobs.back().hosts, cluster_trace(1, test_load()).back().hosts);
  EXPECT_NE(jobs.back().arrival, cluster_trace(2, test_load()).back().arrival);
  size_t in_part = 0;
  for (size_t later = 0; later < jobs.size(); ++later) {
    std::set<int> hosts(jobs[later].hosts.begin(), jobs[later].hosts.end());
    ASSERT_EQ(hosts.size(), jobs[later].hosts.size());
    ASSERT_LT(*hosts.rbegin(), test_load().hosts);
    in_part += std::any_of(jobs.begin(), jobs.begin() + later, [&](const Job& earlier) {
      auto common = std::ranges::count_if(earlier.hosts, [&](int host) { return hosts.contains(host); });
      return earlier.arrival + earlier.alone() > jobs[later].arrival && common > 0 &&
             common < std::ssize(earlier.hosts);
    });
  }
  EXPECT_GT(in_part, jobs.size() / 3);
}

TEST(Trace, NoJobIsFasterThanAloneAndNoLinkCarriesTooMuch) {
  std::vector<Job> jobs = cluster_trace(1, test_load());
  Times ends = run(jobs, *sennit_order(jobs, Lengths::kDeclared), 0.03);
  for (size_t job = 0; job < jobs.size(); ++job) {
    ASSERT_GE(ends[job], jobs[job].arrival + jobs[job].alone() - 1e-6);
    int host = jobs[job].hosts.front();
    double carried = 0;
    for (size_t other = job; other < jobs.size(); ++other) {
      if (ends[other] <= ends[job] && std::ranges::count(jobs[other].hosts, host) > 0)
        carried += link_in_all(jobs[other]);
    }
    ASSERT_LE(carried, ends[job] - jobs[job].arrival);
  }
}

TEST(Trace, ThePolicyEndsJobsSoonerThanTheOtherOrders) {
  std::map<std::string, double> means;
  for (const Outcome& one : compare_on_cluster(cluster_trace(1, test_load()), 0.03))
    means[one.order] = one.mean_completion;
  EXPECT_LT(means.at("sennit, nothing declared"), means.at("fair sharing"));
  EXPECT_LT(means.at("sennit, steps declared"), means.at("sennit, nothing declared"));
  EXPECT_LT(means.at("sennit, steps declared"), means.at("smallest step first"));
}

}  // namespace
}  // namespace sennit::bench::simulation
