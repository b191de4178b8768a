// Adaptive fusion: the recurrence on a worked example and beside brute force, and plans beside every constant buffer.

#include "collectives/training/fusion.h"

#include <algorithm>
#include <limits>
#include <set>

#include "collectives/training/fixed_orders.h"
#include "collectives/training/simulator.h"
#include "tests/support/effort.h"
#include "tests/training/problems.h"

namespace sennit::training {
namespace {

// Gradients in the order in which they become ready, which is the reverse of their use. A byte takes one tick.
Problem gradients(const std::vector<Time>& ready, const std::vector<Bytes>& sizes, Time start, Time forward) {
  Problem problem;
  problem.link.all_reduce = Cost{start, 1};
  for (size_t index = ready.size(); index-- > 0;) problem.tensors.push_back({sizes[index], ready[index]});
  problem.tensors.back().forward = forward;
  return problem;
}

Time step_when_whole(const Problem& problem, const Fusion& fusion) {
  return simulate(problem, fusion, whole_when_ready(problem, fusion)).step;
}

// Every way to cut the tensors into groups of neighbours.
std::vector<Fusion> all_fusions(const Problem& problem) {
  std::vector<Fusion> all;
  for (uint32_t cuts = 0; cuts < 1U << (problem.tensors.size() - 1); ++cuts) {
    std::vector<int> bundle_of = {0};
    for (size_t index = 0; index + 1 < problem.tensors.size(); ++index) {
      bundle_of.push_back(bundle_of.back() + static_cast<int>(cuts >> index & 1));
    }
    all.emplace_back(problem, bundle_of);
  }
  return all;
}

// Each capacity at which a buffer can hold one more gradient.
std::set<Bytes> all_capacities(const Problem& problem) {
  std::vector<Tensor> tensors(problem.tensors.rbegin(), problem.tensors.rend());
  std::ranges::stable_sort(tensors, {}, &Tensor::ready);
  std::set<Bytes> capacities = {0};
  for (size_t first = 0; first < tensors.size(); ++first) {
    Bytes sum = 0;
    for (size_t last = first; last < tensors.size(); ++last) {
      if (tensors[last].kind == tensors[first].kind) capacities.insert(sum += tensors[last].bytes);
    }
  }
  return capacities;
}

// Of the schedules that need no search.
Time best_step(const Problem& problem, const Fusion& fusion) {
  auto by_use = [&](Method method) {
    return simulate(problem, fusion, by_first_use(problem, fusion, std::numeric_limits<Bytes>::max(), method)).step;
  };
  Time best = std::min(step_when_whole(problem, fusion), by_use(Method::kWhole));
  if (!problem.link.splits()) return best;
  return std::min(
      {best, by_use(Method::kHalves), simulate(problem, fusion, gather_after_backward(problem, fusion)).step});
}

// Unless the link prices operations, a plan may give up this much to have fewer.
Time with_tolerance(const Problem& problem, Time step) { return problem.link.host > 0 ? step : step + step / 200; }

class SixGradients : public testing::Test {
 protected:
  void expect(const Fusion& fusion, const std::vector<int>& counts, const std::vector<Time>& ends, Time step,
              double scaling) const {
    std::vector<int> found_counts;
    for (int bundle : fusion.by_readiness) found_counts.push_back(std::ranges::count(fusion.bundle_of, bundle));
    EXPECT_EQ(found_counts, counts);

    const Schedule schedule = whole_when_ready(problem, fusion);
    Timeline timeline = simulate(problem, fusion, schedule);
    const auto control = std::ranges::find(schedule.operations, Kind::kControl, &Operation::kind);
    timeline.ends.erase(timeline.ends.begin() + (control - schedule.operations.begin()));
    EXPECT_EQ(timeline.ends, ends);
    EXPECT_EQ(timeline.step, step);
    EXPECT_NEAR(static_cast<double>(fusion.backward + fusion.forward) / timeline.step, scaling, 0.0005);
  }

  const Problem problem = gradients({2, 4, 6, 8, 10, 14}, {3, 3, 5, 2, 5, 1}, 2, 7);
};

TEST_F(SixGradients, NoFusion) {
  expect(fuse_into_buffers(problem, 0), {1, 1, 1, 1, 1, 1}, {7, 12, 19, 23, 30, 33}, 40, 0.525);
}

TEST_F(SixGradients, OneBuffer) { expect(fuse_into_buffers(problem, 19), {6}, {35}, 42, 0.5); }

TEST_F(SixGradients, TheBestConstantBuffer) {
  expect(fuse_into_buffers(problem, 7), {2, 2, 2}, {12, 21, 29}, 36, 0.583);
  for (Bytes capacity = 0; capacity <= 19; ++capacity) {
    EXPECT_GE(step_when_whole(problem, fuse_into_buffers(problem, capacity)), 36) << capacity;
  }
}

TEST_F(SixGradients, TheRecurrenceFindsTheOnlyBestOfAllPlans) {
  const Fusion adaptive = fuse_by_recurrence(problem);
  expect(adaptive, {1, 2, 3}, {7, 17, 27}, 34, 0.618);
  for (const Fusion& other : all_fusions(problem)) {
    EXPECT_TRUE(other.bundle_of == adaptive.bundle_of || step_when_whole(problem, other) > 34);
  }
  EXPECT_EQ(plan(problem, Scheme::kWhole).bundle_of, adaptive.bundle_of);
  EXPECT_EQ(plan(problem).step, 34);
}

TEST_F(SixGradients, EachPrefixEndsAsTheRecurrenceSays) {
  std::vector<Time> ends;
  for (Problem prefix = problem; !prefix.tensors.empty(); prefix.tensors.erase(prefix.tensors.begin())) {
    ends.insert(ends.begin(), step_when_whole(prefix, fuse_by_recurrence(prefix)) - 7);
  }
  EXPECT_EQ(ends, (std::vector<Time>{7, 12, 17, 20, 26, 27}));
}

Problem random_gradients(std::mt19937_64& random, size_t count) {
  auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  const int64_t longest = 1 + below(40);
  const int64_t largest = 1 + below(40);
  std::vector<Time> ready;
  std::vector<Bytes> sizes;
  for (Time now = 0; ready.size() < count; ready.push_back(now += below(longest))) sizes.push_back(1 + below(largest));
  const Time start = below(30);
  return gradients(ready, sizes, start, below(100));
}

TEST(Recurrence, EqualsBruteForce) {
  std::mt19937_64 random(11);
  for (int round = 0; round < (test::full_run() ? 10000 : 400); ++round) {
    const Problem problem = random_gradients(random, 1 + round % 11);
    Time best = std::numeric_limits<Time>::max();
    for (const Fusion& fusion : all_fusions(problem)) best = std::min(best, step_when_whole(problem, fusion));
    ASSERT_EQ(step_when_whole(problem, fuse_by_recurrence(problem)), best) << "round " << round;
    ASSERT_LE(plan(problem, Scheme::kWhole).step, with_tolerance(problem, best)) << "round " << round;
  }
}

TEST(Recurrence, EqualsItsQuadraticFormOnLargeModels) {
  std::mt19937_64 random(12);
  for (int round = 0; round < (test::full_run() ? 1000 : 40); ++round) {
    const Problem problem = random_gradients(random, 500);
    const std::vector<Tensor> tensors(problem.tensors.rbegin(), problem.tensors.rend());
    std::vector<Time> ends = {0};
    for (size_t last = 0; last < tensors.size(); ++last) {
      Time best = std::numeric_limits<Time>::max();
      Bytes bytes = 0;
      for (size_t first = last + 1; first-- > 0;) {
        bytes += tensors[first].bytes;
        best = std::min(best, std::max(ends[first], tensors[last].ready) + problem.link.whole().of(bytes));
      }
      ends.push_back(best);
    }
    ASSERT_EQ(step_when_whole(problem, fuse_by_recurrence(problem)), ends.back() + tensors[0].forward) << round;
  }
}

TEST(Buffers, FillInOrderOfReadinessAndKeepKindsApart) {
  const Problem problem{.tensors = {{4, 1, 0, 0}, {4, 9, 0, 0}, {4, 5, 0, 7}, {4, 2, 0, 0}, {90, 3, 0, 7}}, .link = {}};
  EXPECT_EQ(fuse_into_buffers(problem, 8).bundle_of, (std::vector{0, 1, 2, 0, 3}));
  EXPECT_EQ(fuse_into_buffers(problem, 94).bundle_of, (std::vector{0, 0, 1, 0, 1}));
}

// The planner skips a fusion by this bound. Each operation's time is rounded to a nanosecond.
TEST(Buffers, NoneIsFasterThanItsLowerBound) {
  std::mt19937_64 random(14);
  for (int round = 0; round < 300; ++round) {
    const Problem problem = with_delays(random_problem(random, 24), random);
    for (Bytes capacity : all_capacities(problem)) {
      const Fusion fusion = fuse_into_buffers(problem, capacity);
      ASSERT_LE(lower_bound(problem, fusion), best_step(problem, fusion) + fusion.size()) << "round " << round;
    }
  }
}

TEST(Buffers, NoneBeatsThePlanOfASmallModel) {
  std::mt19937_64 random(13);
  for (int round = 0; round < (test::full_run() ? 2000 : 100); ++round) {
    Problem problem = random_problem(random, round % 10 == 0 ? 64 : 24);
    if (round % 2 == 1) problem = with_delays(problem, random);
    problem.thorough = true;
    const Time step = plan(problem).step;
    for (Bytes capacity : all_capacities(problem)) {
      ASSERT_LE(step, with_tolerance(problem, best_step(problem, fuse_into_buffers(problem, capacity))))
          << "round " << round << ", capacity " << capacity;
    }
  }
}

// 500 tensors of 1 to 16 KiB and 150 ms of compute, on links from a quarter to four times as slow as that.
Problem many_small_tensors(std::mt19937_64& random, bool preemptive) {
  auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  Problem problem{.tensors = std::vector<Tensor>(500), .link = {}, .granule = 128};
  double bytes = 0;
  Time ready = 0;
  for (auto tensor = problem.tensors.rbegin(); tensor != problem.tensors.rend(); ++tensor) {
    const Time forward = below(200'000);
    *tensor = {1024 * (1 + below(16)), ready += 2 * forward, forward};
    bytes += tensor->bytes;
  }
  const double per_byte = 150e6 / bytes * (1 << below(5)) / 4;
  const Time delay = Time{50'000} << below(7);
  const Cost half = preemptive ? Cost{30'000, per_byte / 2, delay} : Cost{30'000 + delay, per_byte / 2};
  problem.link = {half,       half,           preemptive ? std::nullopt : std::optional(half + half),
                  preemptive, 2 * half.start, 50'000};
  problem.needs_norms = below(2) == 0;
  return problem;
}

TEST(Buffers, NoneBeatsThePlanOfManySmallTensors) {
  std::mt19937_64 random(14);
  for (int round = 0; round < (test::full_run() ? 100 : 6); ++round) {
    Problem problem = many_small_tensors(random, round % 2 == 0);
    Time best = std::numeric_limits<Time>::max();
    std::vector<int> previous;
    for (Bytes capacity = 0; capacity <= Bytes{500} * 16 * 1024; capacity += 1024) {
      const Fusion fusion = fuse_into_buffers(problem, capacity);
      if (fusion.bundle_of != previous) best = std::min(best, best_step(problem, fusion));
      previous = fusion.bundle_of;
      if (fusion.size() == 1) break;
    }
    EXPECT_LE(plan(problem).step, 1.015 * best) << "round " << round;
    problem.thorough = true;
    EXPECT_LE(plan(problem).step, best) << "round " << round;
  }
}

}  // namespace
}  // namespace sennit::training
