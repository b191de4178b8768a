#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <type_traits>

#include "tests/policy/traffic.h"
#include "tests/support/effort.h"

namespace sennit::net::sharing {
namespace {

static_assert(std::is_trivially_copyable_v<RhythmLearner>, "it must own no memory");

constexpr double kExact = 1e-6;

// As DDP's: a long pause, then buckets of which the first and last are smaller.
void take_bucketed_step(Traffic& traffic, int buckets, double forward, double between) {
  for (int bucket = 0; bucket < buckets; ++bucket) {
    traffic.pause(bucket == 0 ? forward : between);
    traffic.send(bucket == 0 ? kMiB : bucket + 1 == buckets ? 7 * kMiB : 25 * kMiB, 0.002);
  }
}

TEST(Rhythm, IsEmptyBeforeAnyTraffic) {
  Rhythm rhythm = Traffic().rhythm();
  EXPECT_EQ(rhythm.compute + rhythm.link, 0);
  EXPECT_EQ(rhythm.bytes + rhythm.run_bytes + rhythm.steps, 0U);
}

TEST(Rhythm, IsThePresentStepUntilOneHasEnded) {
  Traffic traffic;
  traffic.begin(kMiB);
  traffic.pause(0.03);
  Rhythm rhythm = traffic.rhythm();
  EXPECT_EQ(rhythm.compute, 0);
  EXPECT_NEAR(rhythm.link, 0.03, kExact);
  EXPECT_EQ(rhythm.bytes, kMiB);
  EXPECT_EQ(rhythm.steps, 0U);
}

TEST(Rhythm, IsKnownFromTheSecondStepAndCountsEveryOne) {
  Traffic traffic;
  traffic.take_steps(1, 0.1, 10 * kMiB, 0.09);
  for (uint64_t ended = 1; ended < 1000; ++ended) {
    traffic.take_steps(1, 0.1, 10 * kMiB, 0.09);
    Rhythm rhythm = traffic.rhythm();
    ASSERT_EQ(rhythm.steps, ended);
    ASSERT_EQ(rhythm.bytes, 10 * kMiB);
    ASSERT_NEAR(rhythm.compute, 0.1, kExact);
    ASSERT_NEAR(rhythm.link, 0.09, kExact);
  }
}

TEST(Rhythm, LeavesOutTimeSpentYielding) {
  Traffic traffic;
  for (int step = 0; step < 10; ++step) {
    traffic.pause(0.02);
    traffic.send(kMiB, 0.08, /*yielded=*/0.3 + step);
  }
  EXPECT_NEAR(traffic.rhythm().link, 0.08, kExact);
  EXPECT_NEAR(traffic.rhythm().compute, 0.02, kExact);
}

TEST(Rhythm, IsNotNegativeIfYieldingIsOverstated) {
  Traffic traffic;
  traffic.send(kMiB, 0.01);
  traffic.learner.on_yielded(std::chrono::seconds(5));
  EXPECT_EQ(traffic.rhythm().link, 0);
}

TEST(Rhythm, IgnoresRepeatedEvents) {
  Traffic traffic;
  traffic.learner.on_idle(Time());
  for (int step = 0; step < 5; ++step) {
    traffic.pause(0.1);
    traffic.begin(kMiB);
    traffic.pause(0.01);
    traffic.send(kMiB, 0.01);
  }
  EXPECT_NEAR(traffic.rhythm().link, 0.02, kExact);
  EXPECT_EQ(traffic.rhythm().run_bytes, 2 * kMiB);
}

TEST(Rhythm, GathersBucketsIntoSteps) {
  for (int buckets : {2, 3, 12, 50}) {
    SCOPED_TRACE(buckets);
    Traffic traffic;
    for (int step = 0; step < 200; ++step) take_bucketed_step(traffic, buckets, 0.04, 0.01);
    Rhythm rhythm = traffic.rhythm();
    EXPECT_EQ(rhythm.steps, 199U);
    EXPECT_EQ(rhythm.bytes, (8 + 25 * (buckets - 2)) * kMiB);
    EXPECT_NEAR(rhythm.compute, 0.04 + 0.01 * (buckets - 1), kExact);
    EXPECT_NEAR(rhythm.link, 0.002 * buckets, kExact);
  }
}

TEST(Rhythm, GathersAFewEqualBurstsIntoSteps) {
  Traffic traffic;
  for (int step = 0; step < 100; ++step) {
    traffic.pause(0.05);
    traffic.take_steps(4, 0.005, kMiB, 0.01);
  }
  EXPECT_EQ(traffic.rhythm().steps, 99U);
  EXPECT_EQ(traffic.rhythm().bytes, 4 * kMiB);
}

TEST(Rhythm, TakesThousandsOfPiecesForOneBurst) {
  Traffic traffic;
  for (int step = 0; step < 6; ++step) {
    traffic.pause(0.1);
    traffic.take_steps(2000, 10e-6, 64 * kKiB, 40e-6);
  }
  Rhythm rhythm = traffic.rhythm();
  EXPECT_EQ(rhythm.steps, 5U);
  EXPECT_EQ(rhythm.run_bytes, 64 * kKiB);
  EXPECT_NEAR(rhythm.link, 0.1, 1e-4);
}

TEST(Rhythm, DoesNotTakeALossThatIsSummedForAStep) {
  Traffic traffic;
  for (int step = 0; step < 300; ++step) {
    traffic.take_steps(1, 0.05, 4, 0.0001);
    traffic.take_steps(1, 0.05, 10 * kMiB, 0.08);
  }
  EXPECT_EQ(traffic.rhythm().steps, 299U);
  EXPECT_NEAR(traffic.rhythm().compute, 0.1, kExact);
}

TEST(Rhythm, IsUnmovedByPausesToEvaluate) {
  for (int every : {15, 50, 400}) {
    SCOPED_TRACE(every);
    Traffic traffic;
    traffic.take_steps(2, 0.1, kMiB, 0.01);
    for (int ended = 2; ended < 1000; ++ended) {
      traffic.take_steps(1, ended % every == 0 ? 3600 : 0.1, kMiB, 0.01);
      ASSERT_NEAR(traffic.rhythm().compute, 0.1, kExact) << ended;
      ASSERT_EQ(traffic.rhythm().steps, static_cast<uint64_t>(ended));
    }
  }
}

TEST(Rhythm, ShowsAJobThatNeverPauses) {
  Traffic traffic;
  traffic.take_steps(3, 0.001, 8, 0.0001);
  traffic.pause(0.5);
  traffic.take_steps(100, 5e-6, 16 * kMiB, 0.14);
  Rhythm rhythm = traffic.rhythm();
  EXPECT_EQ(rhythm.compute, 0);
  EXPECT_NEAR(rhythm.link, 14, 0.01);
  EXPECT_EQ(rhythm.run_bytes, 16 * kMiB);
}

TEST(Rhythm, ForgetsHowTheJobStarted) {
  Traffic traffic;
  traffic.take_steps(4, 0.01, 8, 0.0001);
  traffic.take_steps(1, 2, 1000 * kMiB, 9);
  traffic.take_steps(6, 0.1, kMiB, 0.01);
  EXPECT_EQ(traffic.rhythm().bytes, kMiB);
  EXPECT_NEAR(traffic.rhythm().link, 0.01, kExact);
}

TEST(Rhythm, FollowsLargerStepsAtOnceAndSmallerOnesInTime) {
  Traffic traffic;
  traffic.take_steps(500, 0.1, kMiB, 0.01);
  traffic.take_steps(1, 0.02, 100 * kMiB, 0.9);
  EXPECT_GE(traffic.rhythm().bytes, 100 * kMiB);
  traffic.take_steps(500, 0.02, 100 * kMiB, 0.9);
  EXPECT_NEAR(traffic.rhythm().compute, 0.02, kExact);
  traffic.take_steps(300, 0.005, 64 * kKiB, 0.001);
  EXPECT_EQ(traffic.rhythm().bytes, 64 * kKiB);
  EXPECT_NEAR(traffic.rhythm().compute, 0.005, kExact);
}

// Every pause varies by a fifth, and one in thirty is up to 30 ms longer, as on a crowded host. Such hiccups can
// come at equal distances by chance, and then pass for the ends of steps for a while.
TEST(Rhythm, CountsStepsAmongHiccups) {
  int seeds = test::full_run() ? 2000 : 100;
  int misjudged = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    std::mt19937 random(seed);
    std::uniform_real_distribution<double> unit;
    auto vary = [&](double pause) {
      return pause * (0.9 + unit(random) / 5) + (random() % 30 == 0 ? 0.03 * unit(random) : 0);
    };
    int buckets = 1 + seed % 8;
    uint64_t bytes = 0;
    Traffic traffic;
    for (int step = 0; step < 400; ++step) {
      bytes = 0;
      for (int bucket = 0; bucket < buckets; ++bucket) {
        traffic.take_steps(1, vary(bucket == 0 ? 0.02 : 0.004), (3 + bucket) * kMiB, 0.005);
        bytes += (3 + bucket) * kMiB;
      }
    }
    Rhythm rhythm = traffic.rhythm();
    misjudged += rhythm.steps < 360 || rhythm.steps > 440 || rhythm.bytes != bytes ? 1 : 0;
  }
  EXPECT_LE(misjudged, seeds / 200);
}

TEST(Rhythm, StaysWithinWhatHappenedOnAnyTraffic) {
  for (int seed = 0; seed < (test::full_run() ? 200 : 10); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    auto seconds = [&] { return std::exp2(-static_cast<double>(random() % 20)); };
    Traffic traffic;
    uint64_t sent = 0;
    for (uint64_t bursts = 1; bursts < 1000; ++bursts) {
      uint64_t bytes = (uint64_t{1} << random() % 34) / 2;
      sent += bytes;
      traffic.pause(seconds());
      traffic.send(bytes, seconds(), seconds());
      Rhythm rhythm = traffic.rhythm();
      ASSERT_TRUE(rhythm.compute >= 0 && rhythm.compute < bursts && rhythm.link >= 0 && rhythm.link < 2 * bursts);
      ASSERT_TRUE(rhythm.run_bytes <= rhythm.bytes && rhythm.bytes <= sent && rhythm.steps < bursts);
    }
  }
}

}  // namespace
}  // namespace sennit::net::sharing
