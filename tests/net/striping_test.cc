// Sharing bulk frames among rails, and when lost rails are made again.
#include "net/link/striping.h"

#include <gtest/gtest.h>

#include <vector>

#include "net/connect/backoff.h"

namespace sennit::net {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr size_t kFrame = 1000;

TEST(Gauge, CountsOnlyTheTimeInWhichBytesWereInFlight) {
  Gauge gauge;
  Time now = Clock::now();
  EXPECT_EQ(gauge.speed(now), 0);
  for (int i = 0; i < 5; ++i, now += milliseconds(500)) {
    gauge.on_sent(now, kFrame);
    gauge.on_sent(now, kFrame);
    gauge.on_acknowledged(now + milliseconds(10), kFrame);
    gauge.on_acknowledged(now + milliseconds(20), kFrame);
  }
  EXPECT_NEAR(gauge.speed(now), 100'000, 1);
  EXPECT_EQ(gauge.speed(now + seconds(3)), 0) << "an idle rail is measured anew";
}

// Sends frames one at a time, each of which takes `each`.
void carry(Gauge& gauge, Time& now, int frames, milliseconds each) {
  for (int i = 0; i < frames; ++i) {
    gauge.on_sent(now, kFrame);
    gauge.on_acknowledged(now += each, kFrame);
  }
}

TEST(Gauge, ForgivesOneHiccupButNotTwo) {
  Gauge gauge;
  Time now = Clock::now();
  carry(gauge, now, 40, milliseconds(1));
  carry(gauge, now, 1, milliseconds(200));
  EXPECT_NEAR(gauge.speed(now), 1e6, 1);
  carry(gauge, now, 1, milliseconds(200));
  EXPECT_LT(gauge.speed(now), 1e5);
}

TEST(Gauge, TriesASlowRailSeldomAndDoesNotTrustOneTrial) {
  Gauge gauge;
  Time now = Clock::now();
  for (int trial = 0; trial < 3; ++trial) carry(gauge, now += seconds(60), 16, milliseconds(100));
  EXPECT_NEAR(gauge.speed(now + seconds(9)), 1e4, 1);
  EXPECT_EQ(gauge.speed(now += seconds(11)), 0);
  carry(gauge, now, 1, milliseconds(1));  // as a shaper's full bucket allows
  EXPECT_LT(gauge.speed(now), 2e4);
}

TEST(Striping, SharesABacklogInProportionToSpeed) {
  std::vector<Stripe> stripes = {{0, 1e6, true}, {0, 2e6, true}, {0, 5e6, true}};
  for (uint64_t left = 800; left > 0; --left) {
    stripes.at(choose_stripe(stripes, kFrame, left * kFrame).value_or(SIZE_MAX)).in_flight += kFrame;
  }
  EXPECT_EQ(stripes[0].in_flight, 100 * kFrame);
  EXPECT_EQ(stripes[1].in_flight, 200 * kFrame);
  EXPECT_EQ(stripes[2].in_flight, 500 * kFrame);
}

TEST(Striping, ASlowRailTakesNoFrameThatAllWouldWaitFor) {
  std::vector<Stripe> stripes = {{kFrame, 10e6, false}, {0, 1e6, true}};
  EXPECT_EQ(choose_stripe(stripes, kFrame, 2 * kFrame), std::nullopt);
  EXPECT_EQ(choose_stripe(stripes, kFrame, 10 * kFrame), std::nullopt) << "too close to be worth the risk";
  EXPECT_EQ(choose_stripe(stripes, kFrame, 20 * kFrame), 1U);
}

TEST(Striping, AnUnmeasuredRailCountsAsTheFastestForOneFrame) {
  std::vector<Stripe> stripes = {{kFrame, 10e6, true}, {0, 0, true}};
  EXPECT_EQ(choose_stripe(stripes, kFrame, kFrame), 1U);
  stripes = {{9 * kFrame, 10e6, true}, {kFrame, 0, true}};
  EXPECT_EQ(choose_stripe(stripes, kFrame, kFrame), 0U);
}

int seconds_until_due(Backoff& backoff) {
  Time now = Clock::now();
  backoff.on_dial(now);
  int pause = 0;
  while (!backoff.due(now + seconds(pause))) ++pause;
  return pause;
}

TEST(Backoff, KeepsTryingARouteThatHasWorked) {
  Backoff never;
  Backoff once;
  once.on_connected();
  once.on_proven();
  for (int i = 0; i < 20; ++i) {
    never.on_failed();
    once.on_failed();
  }
  EXPECT_EQ(seconds_until_due(never), 256);
  EXPECT_EQ(seconds_until_due(once), 2);
}

TEST(Backoff, ShunsARouteWhoseRailsDieYoung) {
  Backoff backoff;
  for (int i = 0; i < 4; ++i) backoff.on_connected();
  EXPECT_EQ(seconds_until_due(backoff), 16);
  backoff.on_proven();
  EXPECT_EQ(seconds_until_due(backoff), 1);
}

}  // namespace
}  // namespace sennit::net
