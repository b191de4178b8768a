#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

#include "net/sharing/policy.h"
#include "tests/policy/traffic.h"

namespace sennit::net::sharing {
namespace {

constexpr double kBytesPerSecond = 125e6;

Rhythm rhythm_of(double compute, double link, uint64_t steps = 10) {
  auto bytes = static_cast<uint64_t>(link * kBytesPerSecond);
  return {.compute = compute, .link = link, .bytes = bytes, .run_bytes = bytes, .steps = steps};
}

Rhythm nonstop(uint64_t run_bytes) { return {.link = 2, .bytes = 250'000'000, .run_bytes = run_bytes}; }

Ranker ranked(const Rhythm& rhythm, const Declared& declared = {}) {
  Ranker ranker;
  ranker.update(rhythm, declared);
  return ranker;
}

int32_t level(const Rhythm& rhythm, const Declared& declared = {}) { return ranked(rhythm, declared).level(); }

std::string reason_for(const Rhythm& rhythm, const Declared& declared = {}) {
  return reason(ranked(rhythm, declared).basis(), rhythm, declared);
}

TEST(Standing, GoesByLevelAndThenByIdentity) {
  EXPECT_LT((Standing{1, 9}), (Standing{2, 3}));
  EXPECT_LT((Standing{2, 3}), (Standing{2, 9}));
}

TEST(Standing, RisesByEightWhenTheStepsLeftDouble) {
  Rhythm rhythm = rhythm_of(0.02, 0.08, 0);
  for (uint64_t steps = 1; steps < uint64_t{1} << 40; steps *= 2) {
    EXPECT_EQ(level(rhythm, {.steps = 2 * steps}), level(rhythm, {.steps = steps}) + 8) << steps;
  }
}

TEST(Standing, CountsDeclaredStepsDown) {
  EXPECT_EQ(level(rhythm_of(0.02, 0.08, 990), {.steps = 1000}), level(rhythm_of(0.02, 0.08, 0), {.steps = 10}));
}

TEST(Standing, OrdersDeclaredLengthsWithinTheFirstStep) {
  Rhythm first{.link = 0.001, .bytes = kMiB, .run_bytes = kMiB};
  EXPECT_EQ(ranked(first, {.steps = 5}).basis(), Basis::kLearning);
  EXPECT_LT(level(first, {.steps = 5}), level(first, {.steps = 10}));
}

TEST(Standing, DoesNotKeepAJobInFrontThatOverrunsItsSteps) {
  Declared declared{.steps = 100};
  EXPECT_EQ(level(rhythm_of(0.1, 0.1, 105), declared), level(rhythm_of(0.1, 0.1, 99), declared));
  EXPECT_EQ(level(rhythm_of(0.1, 0.1, 150), declared), level(rhythm_of(0.1, 0.1, 150)));
}

TEST(Standing, TakesTwiceTheWeightForHalfTheTraffic) {
  for (const Rhythm& rhythm : {rhythm_of(0.1, 0.09), nonstop(kMiB)}) {
    for (uint64_t steps : {0, 50}) {
      EXPECT_EQ(level(rhythm, {.weight = 2, .steps = steps}), level(rhythm, {.steps = steps}) - 8);
    }
  }
}

TEST(Standing, PutsAJobThatPausesBeforeOneThatHardlyDoesAtAnyAge) {
  for (uint64_t age : {uint64_t{1}, uint64_t{1} << 20, UINT64_MAX}) {
    for (const Rhythm& pausing : {rhythm_of(0.01, 0.0005, age), rhythm_of(100, 0.0005, age), rhythm_of(1, 2, age)}) {
      for (const Rhythm& endless : {nonstop(8), nonstop(64 * kMiB), rhythm_of(0.001, 0.14, 1)}) {
        EXPECT_LT(level(pausing), level(endless));
      }
    }
  }
}

TEST(Standing, PutsSmallCallsFirstAmongJobsThatNeverPause) {
  EXPECT_LT(level(nonstop(64 * kKiB)), level(nonstop(512 * kKiB)));
}

TEST(Standing, NeverLetsAgeOutweighATenthOfTheTraffic) {
  EXPECT_LT(level(rhythm_of(0.1, 0.001, 1)), level(rhythm_of(0.1, 0.001, UINT64_MAX)));
  EXPECT_LT(level(rhythm_of(0.1, 0.001, UINT64_MAX)), level(rhythm_of(0.1, 0.01, 1)));
}

TEST(Standing, KeepsASmallJobThatHasRunLongAheadOfBulkFromItsFirstCall) {
  Traffic small;
  small.take_steps(100'000, 0.01, 64 * kKiB, 0.0005);
  Traffic bulk;
  Ranker ranker;
  for (int call = 0; call < 100; ++call) {
    bulk.take_steps(1, call % 7 == 6 ? 0.004 : 5e-6, 4 * kMiB, 0.035);
    ranker.update(bulk.rhythm(), {});
    ASSERT_LT(level(small.rhythm()), ranker.level()) << call;
  }
  EXPECT_EQ(ranker.basis(), Basis::kNonstop);
}

// Whichever is behind seems to send for longer, and all times vary by a fifth.
int changes_of_place(int seed, const Declared& declared, int steps) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<double> noise(0.9, 1.1);
  std::array<Traffic, 2> traffic;
  std::array<Ranker, 2> rankers;
  int changes = 0;
  size_t first = 0;
  for (int step = 0; step < steps; ++step) {
    for (size_t job : {first, 1 - first}) {
      traffic[job].take_steps(1, 0.1 * noise(random), 10 * kMiB, (job == first ? 0.09 : 0.1) * noise(random));
      rankers[job].update(traffic[job].rhythm(), declared);
    }
    size_t now_first = Standing{rankers[0].level(), 0} < Standing{rankers[1].level(), 1} ? 0 : 1;
    changes += std::exchange(first, now_first) != now_first ? 1 : 0;
  }
  return changes;
}

TEST(Standing, DoesNotLetEqualJobsKeepTradingPlaces) {
  for (int seed = 0; seed < 10; ++seed) {
    EXPECT_EQ(changes_of_place(seed, {}, 2000), 0) << seed;
    EXPECT_LE(changes_of_place(seed, {.steps = 100'000}, 2000), 2) << seed;
  }
}

TEST(Standing, DoesNotWaverAtTheEdgeOfSendingAllTheTime) {
  Ranker ranker = ranked(rhythm_of(0.07, 0.93));
  ranker.update(rhythm_of(0.1, 0.9), {});
  EXPECT_EQ(ranker.basis(), Basis::kNonstop);
  ranker.update(rhythm_of(0.2, 0.8), {});
  ranker.update(rhythm_of(0.1, 0.9), {});
  EXPECT_EQ(ranker.basis(), Basis::kAssumed);
}

TEST(Standing, StaysNonstopUntilAStepShowsAPause) {
  Ranker ranker = ranked(nonstop(kMiB));
  ranker.update({.link = 0.01, .bytes = kMiB, .run_bytes = kMiB, .steps = 2}, {});
  EXPECT_EQ(ranker.level(), level(nonstop(kMiB)));
  ranker.update(rhythm_of(1, 1), {});
  EXPECT_EQ(ranker.level(), level(rhythm_of(1, 1)));
}

TEST(Standing, HoldsThroughASmallDriftButNotALargeOneOrANewDeclaration) {
  Ranker ranker = ranked(rhythm_of(0.1, 0.05));
  ranker.update(rhythm_of(0.1, 0.06), {});
  EXPECT_EQ(ranker.level(), level(rhythm_of(0.1, 0.05)));
  ranker.update(rhythm_of(0.1, 0.08), {});
  EXPECT_EQ(ranker.level(), level(rhythm_of(0.1, 0.08)));
  ranker.update(rhythm_of(0.1, 0.08), {.weight = 1.1});
  EXPECT_LT(ranker.level(), level(rhythm_of(0.1, 0.08)));
}

TEST(Standing, HasAReason) {
  EXPECT_EQ(reason_for(rhythm_of(0.02, 0.08), {.weight = 2, .steps = 130}),
            "120 steps left; a step computes for 20 ms and sends 9.5 MiB in 80 ms; weight 2");
  EXPECT_EQ(reason_for(rhythm_of(2.5, 4e-6)), "length unknown; a step computes for 2.5 s and sends 500 B in 0.004 ms");
  EXPECT_EQ(reason_for(nonstop(16 * kMiB)), "length unknown; sends all the time, 16.0 MiB at a go");
  EXPECT_EQ(reason_for({.bytes = 2 * kKiB}, {.steps = 1}),
            "1 step left; learning its rhythm, 2.0 KiB sent in this step");
  EXPECT_TRUE(reason_for(rhythm_of(1, 1, 500), {.steps = 100}).starts_with("past its 100 declared steps; "));
}

TEST(Standing, SurvivesAnyNumbers) {
  std::mt19937_64 random(1);
  auto real = [&] {
    constexpr std::array<double, 6> kOdd = {0, -1, NAN, INFINITY, -INFINITY, 0.1};
    return random() % 2 == 0 ? kOdd[random() % kOdd.size()] : std::bit_cast<double>(random());
  };
  auto whole = [&] { return random() % 8 == 0 ? UINT64_MAX : random() >> random() % 64 >> 1; };
  Ranker ranker;
  for (int trial = 0; trial < 20'000; ++trial) {
    Rhythm rhythm{real(), real(), whole(), whole(), whole()};
    Declared declared{real(), whole()};
    ranker.update(rhythm, declared);
    ASSERT_TRUE(ranker.level() >= 0 && ranker.level() <= kLastLevel);
    std::string line = reason(static_cast<Basis>(random() % 6), rhythm, declared);
    ASSERT_LT(line.size(), 160U) << line;
    ASSERT_EQ(line.find("nan"), std::string::npos) << line;
    ASSERT_EQ(line.find("inf"), std::string::npos) << line;
  }
}

}  // namespace
}  // namespace sennit::net::sharing
