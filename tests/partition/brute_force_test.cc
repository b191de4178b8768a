// The planner beside trying everything, on random problems.

#include <map>

#include "collectives/pipeline/modes.h"
#include "collectives/pipeline/timeline.h"
#include "tests/partition/problems.h"
#include "tests/support/effort.h"
#include "tests/support/fails_with.h"

namespace sennit::pipeline {
namespace {

constexpr double kRounding = 1e-6;

int cases(int sampled) { return test::full_run() ? 10 * sampled : sampled; }

struct Extremes {
  double time = kInfinity;  // of the modes that fit
  Bytes memory = kUnlimited;
};

Extremes by_brute_force(const Problem& problem, const Slice& slice) {
  Extremes best;
  for_all_modes(problem, slice, [&](const Stage& stage) {
    best.memory = std::min(best.memory, stage.memory);
    if (stage.memory <= problem.devices[slice.stage].memory) best.time = std::min(best.time, stage.time());
  });
  return best;
}

Extremes by_brute_force(const Problem& problem) {
  std::map<Slice, Extremes> known;
  Extremes best;
  for (const Cuts& cuts : all_cuts(problem)) {
    Extremes worst = {0, 0};
    for (int stage = 0; stage < problem.stage_count(); ++stage) {
      const Slice slice{stage, cuts[stage], cuts[stage + 1]};
      if (!known.contains(slice)) known[slice] = by_brute_force(problem, slice);
      worst = {std::max(worst.time, known[slice].time), std::max(worst.memory, known[slice].memory)};
    }
    best = {std::min(best.time, worst.time), std::min(best.memory, worst.memory)};
  }
  return best;
}

// With the fastest modes on each stage. Infinite if some stage does not fit.
Plan under(const Problem& problem, const Cuts& cuts) {
  Modes modes;
  for (int stage = 0; stage < problem.stage_count(); ++stage) {
    const std::optional<Stage> found = fastest(problem, {stage, cuts[stage], cuts[stage + 1]});
    if (!found) return {{}, kInfinity};
    modes.insert(modes.end(), found->modes.begin(), found->modes.end());
  }
  return assess(problem, cuts, modes);
}

Problem small_problem(int seed) {
  std::mt19937 dice(seed);
  const int stages = 1 + seed % 4;
  Problem problem = random_problem(dice, stages + static_cast<int>(dice() % kLongestExactStage), stages);
  problem.ideal_swaps = seed % 5 == 0;
  limit_memory_at_random(problem, dice);
  if (seed % 3 == 0) problem.devices[dice() % stages].memory *= 2;
  return problem;
}

void expect_sound(const Problem& problem, const Plan& found) {
  int next = 0;
  ASSERT_EQ(found.stages.size(), problem.devices.size());
  for (const Stage& stage : found.stages) {
    EXPECT_EQ(stage.slice.begin, next);
    EXPECT_GT(stage.slice.size(), 0);
    EXPECT_LE(stage_of(problem, stage.slice, stage.modes).memory, problem.devices[stage.slice.stage].memory);
    next = stage.slice.end;
  }
  EXPECT_EQ(next, problem.layer_count());
}

TEST(SmallProblems, TheSlowestStageAndTheLeastMemoryAreExact) {
  for (int seed = 0; seed < cases(300); ++seed) {
    SCOPED_TRACE(seed);
    Problem problem = small_problem(seed);
    const Extremes best = by_brute_force(problem);
    EXPECT_NEAR(slowest_stage(under(problem, balanced_cuts(problem).value_or(Cuts{}))), best.time, kRounding);

    ASSERT_EQ(least_memory(problem), best.memory);
    limit_memory(problem, best.memory);
    expect_sound(problem, plan(problem));
    limit_memory(problem, best.memory - 1);
    EXPECT_TRUE(
        test::fails_with([&] { plan(problem); }, Fault::kInvalidArgument, {text("would do is {} bytes", best.memory)}));
  }
}

TEST(SmallProblems, TheStepIsThatOfTheBestCuts) {
  for (int seed = 0; seed < cases(300); ++seed) {
    SCOPED_TRACE(seed);
    const Problem problem = small_problem(seed);
    double best = kInfinity;
    for (const Cuts& cuts : all_cuts(problem)) best = std::min(best, under(problem, cuts).step);
    const Plan found = plan(problem);
    expect_sound(problem, found);
    EXPECT_NEAR(found.step, best, kRounding);
  }
}

TEST(LongStages, AreNearTheBestModes) {
  const int count = cases(60);
  double sum = 0;
  for (int seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 dice(seed);
    Problem problem = random_problem(dice, kLongestExactStage + 4, 3);
    const Slice slice{static_cast<int>(dice() % 3), 0, kLongestExactStage + 1 + seed % 2};
    const Bytes least = leanest(problem, slice).memory;
    const Bytes most = stage_of(problem, slice, Modes(slice.size(), Mode::kKeep)).memory;
    limit_memory(problem, least + static_cast<Bytes>(dice() % (most - least + 1)));

    const Extremes best = by_brute_force(problem, slice);
    const Stage found = improved(problem, fastest(problem, slice).value_or(Stage{}));
    EXPECT_EQ(least, best.memory);
    EXPECT_LE(found.memory, problem.devices[0].memory);
    EXPECT_GE(found.time(), best.time - kRounding);
    EXPECT_LE(found.time(), 1.2 * best.time);
    sum += found.time() / best.time;
  }
  EXPECT_LE(sum / count, 1.01);
}

TEST(LargeProblems, FitAndBeatTheEvenCut) {
  for (int seed = 0; seed < cases(3); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 dice(seed);
    Problem problem = random_problem(dice, 200, 16);
    limit_memory_at_random(problem, dice);
    const Plan found = plan(problem);
    expect_sound(problem, found);
    Cuts even;
    for (int stage = 0; stage <= 16; ++stage) even.push_back(stage * 200 / 16);
    EXPECT_LT(found.step, under(problem, even).step);
  }
}

// Runs each stage's list of passes as soon as its inputs are there.
double step_by_events(const std::vector<Passes>& stages, int microbatches) {
  const int count = static_cast<int>(stages.size());
  std::vector<std::vector<double>> forwards(count);  // when each ended
  std::vector<std::vector<double>> backwards(count);
  std::vector<double> now(count);
  while (std::ssize(backwards[0]) < microbatches) {
    for (int stage = 0; stage < count; ++stage) {
      const auto begun = std::ssize(forwards[stage]);
      const auto ended = std::ssize(backwards[stage]);
      const bool forward = begun < microbatches && begun - ended < count - stage;
      const int source = forward ? stage - 1 : stage + 1;
      auto& ends = forward ? forwards : backwards;
      const size_t next = ends[stage].size();
      const bool has_source = source >= 0 && source < count;
      if (ended == microbatches || (has_source && ends[source].size() <= next)) continue;
      now[stage] = std::max(now[stage], has_source ? ends[source][next] : 0);
      ends[stage].push_back(now[stage] += forward ? stages[stage].forward : stages[stage].backward);
    }
  }
  return now[0];
}

TEST(Timeline, AgreesWithRunningEveryPass) {
  std::mt19937 dice(1);
  for (int round = 0; round < cases(300); ++round) {
    std::vector<Passes> stages(1 + dice() % 6);
    for (Passes& stage : stages) stage = {static_cast<double>(dice() % 9), static_cast<double>(dice() % 17)};
    const int microbatches = 1 + static_cast<int>(dice() % (4 * stages.size()));
    EXPECT_EQ(step_time(stages, microbatches), step_by_events(stages, microbatches));
  }
}

}  // namespace
}  // namespace sennit::pipeline
