// What a lane may send beside other jobs.
#include <gtest/gtest.h>

#include <cmath>
#include <thread>

#include "net/sharing/turn.h"

namespace sennit::net::sharing {
namespace {

using namespace std::chrono_literals;
using Place = Sender::Place;
using Way = Gate::Way;

constexpr double kRate = 125e6;
constexpr uint64_t kLongBurst = uint64_t{1} << 30;

// This job and one other on a NIC, in made-up time.
struct Nic {
  explicit Nic(Place place, uint64_t burst_bytes = kLongBurst, double nominal_rate = 0)
      : forecaster(nominal_rate), senders{{own}, {other, place, burst_bytes}} {}

  Outlook pass(Duration span, double other_rate, bool claims, double own_rate = 0) {
    Outlook outlook;
    for (Time end = now + span; now < end; now += 20ms) {
      other->sent += static_cast<uint64_t>(other_rate / 50);
      own->sent += static_cast<uint64_t>(own_rate / 50);
      other->claimed_until = claims ? now + Slot::kLease : now;
      outlook = forecaster.update(now, senders);
    }
    return outlook;
  }

  std::shared_ptr<Slot> own = std::make_shared<Slot>();
  std::shared_ptr<Slot> other = std::make_shared<Slot>();
  Forecaster forecaster;
  std::vector<Sender> senders;
  Time now = Time() + 1h;
};

TEST(Outlook, OwnProcessesAreNoRivalsAndDivideTheLeastShare) {
  Outlook outlook = Nic(Place::kOwnJob).pass(1s, kRate / 2, true, kRate / 2);
  EXPECT_FALSE(outlook.contested());
  EXPECT_NEAR(outlook.least_rate, kLeastShare * kRate / 2, kLeastShare * kRate / 100);
}

TEST(Outlook, OnlyAHigherJobIsYieldedTo) {
  Outlook above = Nic(Place::kLower).pass(1s, kRate, true);
  EXPECT_TRUE(above.has_lower && above.higher.empty() && !above.careful);
  Outlook below = Nic(Place::kHigher).pass(1s, kRate, true);
  EXPECT_TRUE(!below.has_lower && below.higher.size() == 1 && !below.careful);
  EXPECT_NEAR(below.least_rate, kLeastShare * kRate, kLeastShare * kRate / 100);
}

TEST(Outlook, QueuesStayShortForBriefBurstsUntilTheyCease) {
  Nic nic(Place::kHigher, 64 << 10);
  EXPECT_TRUE(nic.pass(1s, kRate / 20, false, kRate).careful);
  EXPECT_TRUE(nic.pass(300ms, 0, false, kRate).careful);
  EXPECT_FALSE(nic.pass(300ms, 0, false, kRate).careful);
}

TEST(Outlook, OnlyThePausesOfABriefHigherJobAreReliedOn) {
  auto pauses = [](Place place, uint64_t burst_bytes, double rate, bool claims) {
    Nic nic(place, burst_bytes);
    nic.senders.back().pause = 0.01;
    nic.pass(1s, kRate, true);
    std::vector<double> found;
    for (const Outlook::Burster& burster : nic.pass(300ms, rate, claims).bursters) found.push_back(burster.pause);
    return found;
  };
  EXPECT_EQ(pauses(Place::kHigher, 64 << 10, kRate / 20, false), std::vector{0.01});
  EXPECT_EQ(pauses(Place::kHigher, 64 << 10, 100, true), std::vector{0.0}) << "its claims leave the link idle";
  EXPECT_TRUE(pauses(Place::kHigher, kLongBurst, kRate / 20, false).empty());
  EXPECT_TRUE(pauses(Place::kLower, 64 << 10, kRate / 20, false).empty());
}

TEST(Outlook, AClaimThatLeavesTheLinkIdleIsPassedOverUntilItsJobMovesAgain) {
  Nic nic(Place::kHigher);
  nic.pass(1s, kRate, true);
  EXPECT_TRUE(nic.pass(300ms, 100, true).higher.empty());
  EXPECT_TRUE(nic.pass(1s, 100, true, kRate).higher.empty());
  EXPECT_EQ(nic.pass(300ms, kRate / 2, true, kRate / 2).higher.size(), 1);
}

TEST(Outlook, ANicAtItsNominalSpeedHasNoRoom) {
  Nic nic(Place::kHigher, kLongBurst, kRate);
  EXPECT_FALSE(nic.pass(1s, 0.94 * kRate, true).has_room);
  EXPECT_FALSE(nic.pass(1s, 0, false).has_room) << "it is remembered for the next burst";
  EXPECT_TRUE(nic.pass(1s, kRate / 2, true).has_room);
}

TEST(Outlook, NoCounterTakesAwayTheLeastShare) {
  Nic nic(Place::kHigher, kLongBurst, kRate);
  for (uint64_t nonsense : {UINT64_MAX, uint64_t{0}, uint64_t{1} << 63, uint64_t{7}}) {
    nic.other->sent = nonsense;
    Outlook outlook = nic.pass(200ms, 0, true);
    EXPECT_GT(outlook.least_rate, 0);
    EXPECT_LE(outlook.best_rate, kRate);
  }
  nic.senders.pop_back();
  Outlook afterwards = nic.pass(200ms, 0, false, kRate / 10);
  EXPECT_TRUE(afterwards.has_room && afterwards.best_rate < kRate / 5);
}

// A lane of the middle one of three jobs.
class Turns : public testing::Test {
 protected:
  void SetUp() override { set_outlook(); }

  void set_outlook(bool has_room = true, bool careful = false) {
    gate.set_outlook({{higher}, true, careful, has_room, kRate, kLeastShare * kRate});
  }

  // The bytes in flight at this moment, beside brief higher jobs whose latest claim ended at `ended`.
  size_t window_beside(const std::vector<double>& pauses, Time ended) {
    Outlook outlook{.higher = {higher}, .careful = true, .best_rate = kRate};
    for (double pause : pauses) outlook.bursters.push_back({higher, pause});
    gate.set_outlook(outlook);
    higher->claimed_until = ended;
    size_t sum = 0;
    Turn fresh{gate, held, [] {}};
    for (; fresh.is_open(now) && sum < (1 << 30); sum += 1 << 10) fresh.on_sent(nullptr, 1 << 10);
    gate.restrained_lanes = 0;
    return sum;
  }

  // Sends whatever the turn admits at this moment.
  std::vector<std::pair<size_t, Turn::Ticket>> send_all() {
    std::vector<std::pair<size_t, Turn::Ticket>> frames;
    while (turn.is_open(now) && frames.size() < 1000) {
      size_t bytes = turn.restrained() ? turn.frame_limit() : 1 << 18;
      frames.emplace_back(bytes, turn.on_sent(frames.empty() ? &first_frame : nullptr, bytes));
    }
    return frames;
  }

  // The bytes that go in one round trip while the higher job claims the NIC. The pacer times it by the real clock.
  size_t round_trip(Duration made_up, Duration real) {
    now += made_up;
    higher->claimed_until = now + Slot::kLease;
    auto frames = send_all();
    if (!frames.empty()) std::this_thread::sleep_for(real);
    size_t sum = 0;
    for (const auto& [bytes, ticket] : frames) {
      turn.on_acknowledged(sum == 0 ? static_cast<void*>(&first_frame) : this, bytes, ticket);
      sum += bytes;
    }
    return sum;
  }

  std::shared_ptr<Slot> higher = std::make_shared<Slot>();
  Slot own;
  Gate gate{own};
  List<Turn> held;
  Turn turn{gate, held, [] {}};
  Time now = Time() + 1h;
  int first_frame = 0;
};

TEST_F(Turns, AClaimHoldsFromItsFirstFrameUntilItsLastIsAcknowledged) {
  Slot lower_slot;
  Gate lower(lower_slot);
  lower.set_outlook({.higher = {std::shared_ptr<const Slot>(higher, &own)}});
  EXPECT_EQ(lower.way(now), Way::kFree);
  gate.claim(now, 100);
  gate.claim(now, 100);
  EXPECT_EQ(lower.way(now + 90ms), Way::kYield);
  gate.release(now + 90ms, 100);
  EXPECT_EQ(lower.way(now + 180ms), Way::kYield);
  gate.release(now + 180ms, 100);
  EXPECT_EQ(lower.way(now + 181ms), Way::kCareful);
  EXPECT_EQ(lower.way(now + 190ms), Way::kFree);
}

TEST_F(Turns, CopiedFramesClaimTheNicForAsLongAsTheyShouldTake) {
  for (int i = 0; i < 10; ++i) gate.claim_briefly(now, 62'500);
  EXPECT_TRUE(own.claims(now + 5ms));
  EXPECT_FALSE(own.claims(now + 6ms));
}

TEST_F(Turns, AClaimWithoutProgressLapsesAndOneForEverCountsForNothing) {
  gate.claim(now, 100);
  gate.claim(now + 90ms, 100);
  EXPECT_FALSE(own.claims(now + 101ms));
  for (Time nonsense : {now + 1s, Time::max(), Time::min()}) {
    higher->claimed_until = nonsense;
    EXPECT_EQ(gate.way(now), Way::kFree);
  }
}

TEST_F(Turns, BehindAHigherJobsQueueALaneSendsItsLeastShare) {
  turn.on_idle_round_trip(0us);
  size_t bytes = 0;
  for (int i = 0; i < 500; ++i) bytes += round_trip(1ms, 1ms);
  EXPECT_NEAR(static_cast<double>(bytes), kLeastShare * kRate / 2, 64 << 10);
}

TEST_F(Turns, WhereItsFramesMeetNoQueueALaneTakesTheRoom) {
  size_t bytes = 0;
  for (int i = 0; i < 100'000 && bytes < (4 << 20); ++i) bytes = round_trip(1ms, 0ms);
  EXPECT_GE(bytes, 4 << 20);
}

TEST_F(Turns, OnAFullNicALaneSendsItsLeastShareThoughItMeetsNoQueue) {
  set_outlook(false);
  size_t bytes = 0;
  size_t largest_frame = 0;
  for (int i = 0; i < 5000; ++i) {
    bytes += round_trip(1ms, 0ms);
    largest_frame = std::max(largest_frame, turn.frame_limit());
  }
  EXPECT_NEAR(static_cast<double>(bytes), kLeastShare * kRate * 5, 128 << 10);
  EXPECT_LE(largest_frame, 64 << 10);
}

TEST_F(Turns, CareBoundsTheBytesInFlightWhetherThisHostOrThePeerAsksForIt) {
  EXPECT_EQ(send_all().size(), 1000);
  set_outlook(true, true);
  auto frames = send_all();
  EXPECT_TRUE(!frames.empty() && frames.size() * frames[0].first <= 64 << 10) << frames.size();
  gate.set_outlook({});
  EXPECT_TRUE(turn.admits());
  Slot peers_slot;
  Gate peers_gate(peers_slot);
  peers_gate.set_outlook({.higher = {}, .careful = true});
  Requester peer(peers_gate);
  peer.on_traffic(now);
  turn.hear_request(Clock::now() + 1h, peer.take_pulse());
  turn.admits();
  turn.on_sent(nullptr, 1 << 20);
  EXPECT_FALSE(turn.admits());
  EXPECT_EQ(held.first(), &turn);
}

TEST_F(Turns, TheWindowIsWiderWhileAHigherJobComputesAndNarrowsBeforeItSends) {
  EXPECT_NEAR(window_beside({0.01}, now - 1ms), kRate * 1e-3, 2 << 10);
  EXPECT_NEAR(window_beside({0.01}, now - 6ms), kRate * 0.8e-3, 2 << 10);
  EXPECT_NEAR(window_beside({0.01}, now - 8ms), kRate * 0.5e-3, 2 << 10);
  EXPECT_NEAR(window_beside({0.01}, now - 30ms), kRate * 0.5e-3, 2 << 10) << "it is overdue";
  EXPECT_NEAR(window_beside({0.01, 0.002}, now - 1ms), kRate * 0.5e-3, 2 << 10) << "the soonest counts";
}

TEST_F(Turns, NonsenseAboutAPauseKeepsTheWindowWithinItsBounds) {
  for (double pause : {-1.0, 0.0, -HUGE_VAL, std::nan("")}) {
    EXPECT_NEAR(window_beside({pause, 0.01}, now - 1ms), kRate * 0.5e-3, 2 << 10) << pause;
  }
  EXPECT_NEAR(window_beside({HUGE_VAL}, now - 1ms), kRate * 1e-3, 2 << 10);
  for (Time nonsense : {Time::max(), Time::min(), Time()}) {
    EXPECT_NEAR(window_beside({HUGE_VAL}, nonsense), kRate * 0.5e-3, 2 << 10);
  }
}

TEST_F(Turns, ThePeerIsAskedToYieldForAsLongAsAClaimLasts) {
  Requester requester(gate);
  Request request;
  int pulses = 0;
  auto pass = [&](Duration span, bool claims, bool delivers = true) {
    for (Time end = now + span; now < end; now += 500us) {
      if (claims) higher->claimed_until = now + 1ms;
      requester.on_traffic(now);
      if (!requester.due()) continue;
      Header pulse = requester.take_pulse();
      if (delivers) request.hear(now, pulse);
      ++pulses;
    }
    return request.way(now);
  };
  EXPECT_EQ(pass(1s, false), Way::kFree);
  EXPECT_EQ(pulses, 0);
  EXPECT_EQ(pass(2ms, true), Way::kYield);
  EXPECT_EQ(pass(1s, true), Way::kYield);
  EXPECT_LE(pulses, 32);
  EXPECT_EQ(pass(1ms, false), Way::kCareful);
  EXPECT_EQ(pass(3ms, false), Way::kFree);
  EXPECT_EQ(pass(2ms, true), Way::kYield);
  EXPECT_EQ(pass(110ms, true, false), Way::kFree) << "a request that is not renewed lapses";
}

TEST_F(Turns, ALaneThatIsAskedToYieldKeepsTheShareThatThePeerNames) {
  Requester peer(gate);
  higher->claimed_until = now + Slot::kLease;
  peer.on_traffic(now);
  peer.on_traffic(now + 1ms);
  Header pulse = peer.take_pulse();
  gate.set_outlook({});
  turn.on_idle_round_trip(0us);
  size_t bytes = 0;
  for (int i = 0; i < 100; ++i) {
    turn.hear_request(now, pulse);
    bytes += round_trip(2ms, 1ms);
  }
  EXPECT_NEAR(static_cast<double>(bytes), kLeastShare * kRate / 5, 32 << 10);
}

TEST_F(Turns, LostFramesGiveUpTheirClaim) {
  ASSERT_TRUE(turn.is_open(now));
  Turn::Ticket ticket = turn.on_sent(&first_frame, 1 << 20);
  ASSERT_TRUE(ticket.claims);
  turn.on_lost(1 << 20, ticket);
  EXPECT_FALSE(own.claims(Clock::now() + 1ms));
}

}  // namespace
}  // namespace sennit::net::sharing
