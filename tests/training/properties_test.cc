// What holds for every problem, and what happens at the edges.

#include <algorithm>
#include <cmath>
#include <limits>

#include "collectives/training/fixed_orders.h"
#include "collectives/training/fusion.h"
#include "collectives/training/simulator.h"
#include "collectives/training/two_phases.h"
#include "collectives/training/us_byte.h"
#include "tests/support/effort.h"
#include "tests/support/fails_with.h"
#include "tests/training/problems.h"

namespace sennit::training {
namespace {

void for_random_problems(uint64_t seed, const std::function<void(Problem)>& test) {
  std::mt19937_64 random(seed);
  for (int round = 0; round < (test::full_run() ? 4000 : 200) && !testing::Test::HasFailure(); ++round) {
    SCOPED_TRACE(round);
    test(random_problem(random, 30));
  }
}

void expect_sound(const Problem& problem, const Plan& found) {
  const Fusion fusion(problem, found.bundle_of);
  ASSERT_TRUE(well_formed(problem, fusion, found.schedule)) << name_of(found.scheme);
  EXPECT_EQ(found.step, simulate(problem, fusion, found.schedule).step);
}

void expect_every_scheme_sound(const Problem& problem) {
  for (Scheme scheme : kSchemes) expect_sound(problem, plan(problem, scheme));
}

TEST(Plans, AreWellFormed) { for_random_problems(3, expect_every_scheme_sound); }

TEST(Plans, AreWellFormedOnLinksWithDelays) {
  std::mt19937_64 random(9);
  for_random_problems(9, [&](const Problem& calm) {
    const Problem problem = with_delays(calm, random);
    expect_sound(problem, plan(problem));
  });
}

TEST(Plans, CanBeScoredAtOtherCosts) {
  std::mt19937_64 random(10);
  for_random_problems(10, [&](const Problem& problem) {
    const Plan found = plan(problem, Scheme::kUnequal);
    EXPECT_EQ(step_under(problem, found.bundle_of, found.schedule), found.step);
    const Problem later = with_delays(problem, random);
    EXPECT_EQ(step_under(later, found.bundle_of, found.schedule),
              simulate(later, Fusion(later, found.bundle_of), found.schedule).step);
  });
}

TEST(Plans, AreWellFormedEvenIfTheyLose) {
  for_random_problems(4, [](const Problem& problem) {
    const Fusion fusion = fuse_by_size(problem, 1000);
    std::vector<Schedule> schedules;
    if (!problem.link.preemptive) schedules = in_two_phases(problem, fusion);
    for (Method method : {Method::kWhole, Method::kHalves}) {
      if (method == Method::kHalves && !problem.link.splits()) continue;
      schedules.push_back(by_first_use(problem, fusion, round_up(1 << 20, problem.granule), method));
      const UsByte us_byte(problem, fusion, method);
      if (!problem.link.preemptive) schedules.push_back(us_byte.schedule(us_byte.search(100)));
    }
    for (const Schedule& schedule : schedules) EXPECT_TRUE(well_formed(problem, fusion, schedule));
  });
}

TEST(Plans, AutoIsTheBestSchemeAndRepeats) {
  for_random_problems(5, [](const Problem& problem) {
    const Plan best = plan(problem);
    EXPECT_EQ(best.scores.size(), problem.link.splits() ? 4U : 3U);
    for (const Score& score : best.scores) {
      const Plan named = plan(problem, score.scheme);
      EXPECT_EQ(named.step, score.step);
      EXPECT_LE(best.step, named.step);
      if (score.scheme == best.scheme) {
        EXPECT_EQ(named.bundle_of, best.bundle_of);
        EXPECT_EQ(named.schedule, best.schedule);
      }
    }
  });
}

TEST(Plans, NeverLeaveAPreemptiveLinkIdleWhileThereIsWork) {
  for_random_problems(6, [](Problem problem) {
    problem.link.preemptive = true;
    problem.link.control = 0;
    const Plan found = plan(problem, Scheme::kUnequal);
    const Fusion fusion(problem, found.bundle_of);
    // Work that starts as soon as its gradient exists ends at one time, whatever its order.
    std::vector<std::pair<Time, Time>> jobs = {{fusion.backward, 0}};
    for (const Operation& operation : found.schedule.operations) {
      if (operation.kind == Kind::kControl) continue;
      const Block& block = found.schedule.blocks[operation.block];
      jobs.emplace_back(fusion.bundles[block.bundle].ready, duration(problem.link, operation.kind, block.bytes));
    }
    std::ranges::sort(jobs);
    Time end = 0;
    for (auto [ready, work] : jobs) end = std::max(end, ready) + work;
    EXPECT_EQ(std::ranges::max(simulate(problem, fusion, found.schedule).ends), end);
  });
}

TEST(Fusion, LetsSmallTensorsRideWithALargeOneOfTheirKind) {
  Problem problem;
  for (auto [bytes, kind] : {std::pair{4, 0}, {4, 7}, {900, 0}, {4, 0}, {4, 7}, {900, 0}, {6, 0}, {6, 0}}) {
    problem.tensors.push_back({.bytes = bytes, .kind = kind});
  }
  EXPECT_EQ(fuse_by_size(problem, 10).bundle_of, (std::vector{0, 1, 0, 0, 1, 2, 2, 3}));
  EXPECT_EQ(fuse_by_size(problem, 0).bundle_of, unfused(problem).bundle_of);
}

Problem three_tensors() { return {.tensors = {{8, 3, 1}, {8, 2, 1}, {8, 1, 1}}, .link = {{}, {}, Cost{1, 1}}}; }

TEST(Edges, SplitFallsBackToWhole) { EXPECT_EQ(plan(three_tensors(), Scheme::kSplit).scheme, Scheme::kWhole); }

TEST(Edges, NothingToSendLeavesOnlyControl) {
  Problem problem = three_tensors();
  for (Tensor& tensor : problem.tensors) tensor.bytes = 0;
  EXPECT_EQ(plan(problem).schedule, (Schedule{{}, {Operation{}}}));
  EXPECT_EQ(plan(problem).step, 6);
  problem.tensors.clear();
  EXPECT_EQ(plan(problem).schedule, (Schedule{{}, {Operation{}}}));
}

TEST(Edges, AFreeLinkGetsOneOperation) {
  for (bool preemptive : {false, true}) {
    Problem problem = three_tensors();
    problem.link = {Cost{}, Cost{}, Cost{}, preemptive};
    expect_every_scheme_sound(problem);
    EXPECT_EQ(plan(problem).step, 6);
    EXPECT_EQ(plan(problem).schedule.operations.size(), 2U);
  }
}

TEST(Edges, SizesNeedSixtyFourBits) {
  for_random_problems(7, [](Problem problem) {
    for (Tensor& tensor : problem.tensors) tensor.bytes = (tensor.bytes << 30) + 1;
    for (std::optional<Cost>* cost :
         {&problem.link.reduce_scatter, &problem.link.all_gather, &problem.link.all_reduce}) {
      if (*cost) (*cost)->per_byte /= 1 << 30;
    }
    expect_every_scheme_sound(problem);
  });
}

TEST(Edges, TheLargestProblemsDoNotOverflow) {
  for (bool preemptive : {false, true}) {
    const Tensor tensor{Bytes{1} << 58, 100'000'000 * kSecond, 50'000'000 * kSecond};
    const Cost cost{10'000 * kSecond, 0.15};
    Problem problem{.tensors = {tensor, tensor, tensor}, .link = {cost, cost, cost, preemptive}};
    problem.tensors[2].ready = 1;
    expect_every_scheme_sound(problem);
  }
}

TEST(Edges, BadInputIsRefused) {
  auto refused = [](const std::function<void(Problem&)>& spoil, std::initializer_list<std::string_view> phrases) {
    Problem problem = three_tensors();
    spoil(problem);
    return test::fails_with([&] { plan(problem); }, Fault::kInvalidArgument, phrases);
  };
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  EXPECT_TRUE(refused([](Problem& p) { p.tensors[1].bytes = -1; }, {"tensor 1", "-1 bytes", "0 or more"}));
  EXPECT_TRUE(refused([](Problem& p) { p.tensors[2].ready = -1; }, {"tensor 2", "ready -1"}));
  EXPECT_TRUE(refused([](Problem& p) { p.tensors[0].forward = -1; }, {"tensor 0", "forward -1"}));
  EXPECT_TRUE(refused([](Problem& p) { p.tensors[0].bytes = kLargest; }, {"2^60"}));
  EXPECT_TRUE(refused([](Problem& p) { p.tensors[0].forward = kLargest; }, {"too long", "units"}));
  EXPECT_TRUE(refused([](Problem& p) { p.granule = 0; }, {"granule", "1 or more"}));
  EXPECT_TRUE(refused([](Problem& p) { p.granule = kLargest; }, {"padding"}));
  EXPECT_TRUE(refused([](Problem& p) { p.gap = -1; }, {"gap"}));
  EXPECT_TRUE(refused([](Problem& p) { p.link.control = -1; }, {"control"}));
  EXPECT_TRUE(refused([](Problem& p) { p.link.all_reduce = Cost{-1, 1}; }, {"all_reduce", "0 or more"}));
  EXPECT_TRUE(refused([](Problem& p) { p.link.all_gather = Cost{1, std::nan("")}; }, {"all_gather", "nan"}));
  EXPECT_TRUE(refused([](Problem& p) { p.link.all_reduce = Cost{1, 1e300}; }, {"too long"}));
  EXPECT_TRUE(refused([](Problem& p) { p.link.all_reduce = Cost{1, 1, -1}; }, {"latency of all_reduce", "0 or more"}));
  EXPECT_TRUE(refused([](Problem& p) { p.link.all_reduce = Cost{1, 1, kLargest}; }, {"too long"}));
  EXPECT_TRUE(refused([](Problem& p) { p.link.host = -1; }, {"host", "0 or more"}));
  EXPECT_TRUE(refused([](Problem& p) { p.link.host = kLargest; }, {"too long"}));
  EXPECT_TRUE(refused([](Problem& p) { p.link = {Cost{}, {}, {}}; }, {"cannot sum"}));
  EXPECT_TRUE(test::fails_with([] { scheme_named("best"); }, Fault::kInvalidArgument, {"'best'", "unequal"}));
}

TEST(Edges, APlanForOtherTensorsIsNotScored) {
  auto refused = [](const std::function<void(Problem&, Plan&)>& spoil, std::string_view phrase) {
    Problem problem = three_tensors();
    Plan found = plan(problem);
    spoil(problem, found);
    auto score = [&] { step_under(problem, found.bundle_of, found.schedule); };
    return test::fails_with(score, Fault::kInvalidArgument, {phrase});
  };
  EXPECT_TRUE(refused([](Problem& p, Plan&) { p.tensors.pop_back(); }, "count differs"));
  EXPECT_TRUE(refused([](Problem& p, Plan&) { ++p.tensors[0].bytes; }, "leave bytes out"));
  EXPECT_TRUE(refused([](Problem& p, Plan&) { --p.tensors[0].bytes; }, "outside its bundle"));
  EXPECT_TRUE(refused([](Problem& p, Plan&) { p.link = {Cost{}, Cost{}, {}}; }, "that the link has"));
  EXPECT_TRUE(refused([](Problem&, Plan& p) { p.bundle_of[0] = 1; }, "order of first use"));
  EXPECT_TRUE(refused([](Problem&, Plan& p) { p.schedule.blocks[0].bundle = 3; }, "outside its bundle"));
  EXPECT_TRUE(refused([](Problem&, Plan& p) { p.schedule.operations.push_back({Kind::kAllReduce, 99}); }, "no block"));
  EXPECT_TRUE(refused([](Problem&, Plan& p) { p.schedule.operations.emplace_back(); }, "one control"));
}

}  // namespace
}  // namespace sennit::training
