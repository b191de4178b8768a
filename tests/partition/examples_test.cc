// The planner on examples that can be worked by hand.

#include <cmath>

#include "collectives/pipeline/timeline.h"
#include "tests/partition/problems.h"
#include "tests/support/fails_with.h"

namespace sennit::pipeline {
namespace {

using test::fails_with;

Problem eight_layers(Bytes memory, double swap_bandwidth) {
  Problem problem;
  problem.layers.assign(8, {.forward = 1, .backward = 2, .saved = 4, .input = 1, .weights = 1});
  problem.devices.assign(2, {.memory = memory, .swap_bandwidth = swap_bandwidth});
  problem.microbatches = 4;
  problem.ideal_swaps = true;
  return problem;
}

// The slowest stage's time, and the first stage's layers.
using Cell = std::pair<double, int>;

Cell planned(const Problem& problem) {
  const Plan found = plan(problem);
  return {slowest_stage(found), found.stages[0].slice.size()};
}

Problem without_recomputing(Problem problem) {
  for (Layer& layer : problem.layers) layer.input = layer.saved;
  return problem;
}

Cell best_when_all_are_recomputed(const Problem& problem) {
  Cell best = {kInfinity, 0};
  for (const Cuts& cuts : all_cuts(problem)) {
    const Plan found = assess(problem, cuts, modes_from("RRRRRRRR"));
    if (std::max(found.stages[0].memory, found.stages[1].memory) > problem.devices[0].memory) continue;
    best = std::min(best, {slowest_stage(found), cuts[1]});
  }
  return best;
}

TEST(EightLayers, KeptOnly) {
  EXPECT_EQ(planned(without_recomputing(eight_layers(36, 0))), Cell(12, 4));
  EXPECT_EQ(planned(without_recomputing(eight_layers(28, 0))), Cell(15, 3));
  EXPECT_TRUE(fails_with([] { plan(without_recomputing(eight_layers(14, 0))); }, Fault::kInvalidArgument,
                         {"limit of 14 bytes", "would do is 27 bytes"}));
}

TEST(EightLayers, RecomputedOnly) {
  EXPECT_EQ(best_when_all_are_recomputed(eight_layers(36, 0)), Cell(16, 4));
  EXPECT_EQ(best_when_all_are_recomputed(eight_layers(28, 0)), Cell(16, 4));
  EXPECT_EQ(best_when_all_are_recomputed(eight_layers(14, 0)), Cell(20, 3));
}

TEST(EightLayers, KeptOrRecomputed) {
  EXPECT_EQ(planned(eight_layers(36, 0)), Cell(12, 4));
  EXPECT_EQ(planned(eight_layers(28, 0)), Cell(14, 4));
  EXPECT_EQ(planned(eight_layers(14, 0)), Cell(20, 3));
}

TEST(EightLayers, AllThreeModes) {
  auto sorted_modes = [](Bytes memory) {
    std::string all;
    for (const Stage& stage : plan(eight_layers(memory, 1)).stages) {
      std::string letters = letters_of(stage.modes);
      std::sort(letters.begin(), letters.end());
      all += letters + " ";
    }
    return all;
  };
  EXPECT_EQ(planned(eight_layers(36, 1)), Cell(12, 4));
  EXPECT_EQ(planned(eight_layers(28, 1)), Cell(13, 4));
  EXPECT_EQ(planned(eight_layers(14, 1)), Cell(15, 4));
  EXPECT_EQ(sorted_modes(36), "KKKK KKKK ");
  EXPECT_EQ(sorted_modes(28), "KKRS KKKK ");
  EXPECT_EQ(sorted_modes(14), "RRRS KRRS ");
}

TEST(EightLayers, ALimitOfSevenIsRefusedWithTheLeastThatWouldDo) {
  EXPECT_TRUE(fails_with([] { plan(eight_layers(7, 1)); }, Fault::kInvalidArgument, {"would do is 8 bytes"}));
  EXPECT_EQ(planned(eight_layers(8, 1)), Cell(32, 4));
}

TEST(EightLayers, ASlowDeviceGetsFewer) {
  Problem problem = eight_layers(kUnlimited, 0);
  problem.devices[1].slowness = 3;
  problem.microbatches = 16;
  EXPECT_EQ(planned(problem), Cell(18, 6));
}

TEST(EightLayers, ASlowLinkMovesTheCutToANarrowPlace) {
  Problem problem = eight_layers(kUnlimited, 0);
  for (Layer& layer : problem.layers) layer.boundary = 10;
  problem.layers[5].boundary = 1;
  problem.link_bandwidth = 1;
  EXPECT_EQ(planned(problem), Cell(16, 5));
}

TEST(RealSwaps, WaitForEachOtherAndAtTheTurnToBackward) {
  Problem problem = eight_layers(kUnlimited, 2);  // a swap takes two forwards
  problem.ideal_swaps = false;
  auto first_stage = [&](std::string_view letters) { return stage_of(problem, {0, 0, 4}, modes_from(letters)); };
  EXPECT_EQ(first_stage("SKKK").time(), 12);
  EXPECT_EQ(first_stage("SSKK").time(), 13);  // the second waits for the first to leave
  EXPECT_EQ(first_stage("KKKS").time(), 16);  // nothing hides its way out and back
  EXPECT_EQ(first_stage("SKKK").memory, 4 + 2 * 12 + 4 + 4);
  EXPECT_EQ(first_stage("RKKK").memory, 4 + 2 * 13 + 4);
}

TEST(Timeline, EvenStagesTakeTheKnownTime) {
  for (int stages : {1, 2, 5}) {
    for (int microbatches : {1, 3, 8, 1000}) {
      EXPECT_EQ(step_time(std::vector<Passes>(stages, {1, 2}), microbatches), 3 * (microbatches + stages - 1));
    }
  }
}

TEST(Timeline, ASlowFirstStageCostsLessThanASlowLastOne) {
  EXPECT_EQ(step_time(std::vector<Passes>{{1, 2}, {2, 4}}, 4), 27);
  EXPECT_EQ(step_time(std::vector<Passes>{{2, 4}, {1, 2}}, 4), 25);
}

TEST(BadProblems, AreRefusedByName) {
  auto refused = [](const std::function<void(Problem&)>& spoil, std::string_view phrase) {
    Problem problem = eight_layers(36, 1);
    spoil(problem);
    return fails_with([&] { plan(problem); }, Fault::kInvalidArgument, {phrase});
  };
  EXPECT_TRUE(refused([](Problem& p) { p.devices.resize(9); }, "8 layers cannot be cut into 9 stages"));
  EXPECT_TRUE(refused([](Problem& p) { p.devices.clear(); }, "into 0 stages"));
  EXPECT_TRUE(refused([](Problem& p) { p.microbatches = 0; }, "0 microbatches"));
  EXPECT_TRUE(refused([](Problem& p) { p.layers[3].forward = std::nan(""); }, "layer 3 takes nan"));
  EXPECT_TRUE(refused([](Problem& p) { p.layers[2].saved = -1; }, "layer 2 has a size of -1"));
  EXPECT_TRUE(refused([](Problem& p) { p.layers[2].saved = kUnlimited; }, "bytes in all"));
  EXPECT_TRUE(refused([](Problem& p) { p.devices[1].slowness = 0; }, "slowness of stage 1"));
  EXPECT_TRUE(refused([](Problem& p) { p.devices[1].swap_bandwidth = -1; }, "stage 1 swaps"));
  EXPECT_TRUE(refused([](Problem& p) { p.link_bandwidth = 0; }, "the link moves"));
}

TEST(BadPlans, AreRefusedByName) {
  auto refused = [](const Cuts& cuts, std::string_view letters, std::string_view phrase) {
    return fails_with([&] { assess(eight_layers(36, 0), cuts, modes_from(letters)); }, Fault::kInvalidArgument,
                      {phrase});
  };
  for (const Cuts& cuts : {Cuts{0, 8}, Cuts{0, 0, 8}, Cuts{0, 9, 8}, Cuts{1, 4, 8}, Cuts{0, 4, 7}}) {
    EXPECT_TRUE(refused(cuts, "KKKKKKKK", "the cuts must"));
  }
  EXPECT_TRUE(refused({0, 4, 8}, "KKKK", "needs a mode"));
  EXPECT_TRUE(refused({0, 4, 8}, "KKKKKKKX", "needs a mode"));
  EXPECT_TRUE(refused({0, 4, 8}, "KKKKKKKS", "stage 1 cannot swap"));
}

}  // namespace
}  // namespace sennit::pipeline
