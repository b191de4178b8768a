// Ranks as processes, which are killed, stopped, forked and interrupted.
#include <csignal>
#include <deque>
#include <thread>

#include "net/bootstrap/place.h"
#include "net/bootstrap/rendezvous.h"
#include "tests/collectives/process.h"
#include "tests/collectives/trial.h"
#include "tests/support/effort.h"

namespace sennit::test {
namespace {

class Processes : public OverTransport {
 protected:
  void start(int rank, int size, const Script& script, Variables variables = {}) {
    variables.insert({{"SENNIT_TRANSPORT", GetParam()},
                      {"SENNIT_RENDEZVOUS", rendezvous_.address()},
                      {"RANK", std::to_string(rank)},
                      {"WORLD_SIZE", std::to_string(size)}});
    ranks_.emplace_back(script, variables);
  }

  void start_all(int size, const Script& script, const Variables& variables = {}) {
    ranks_.clear();
    for (int rank = 0; rank < size; ++rank) start(rank, size, script, variables);
  }

  void expect_success() {
    for (Process& process : ranks_) ASSERT_TRUE(process.ends_with(0));
  }

  void signal_when_ready(int victim, int number, uint64_t delay_us = 0) {
    for (Process& process : ranks_) ASSERT_TRUE(process.becomes_ready());
    std::this_thread::sleep_for(std::chrono::microseconds(delay_us));
    ranks_[victim].signal(number);
  }

  void expect_others_to_name(size_t culprit, sennit_status status) {
    for (size_t rank = 0; rank < ranks_.size(); ++rank) {
      if (rank == culprit) continue;
      ASSERT_TRUE(ranks_[rank].ends_with(status, {"rank " + std::to_string(culprit)})) << "on rank " << rank;
    }
  }

  static int rounds(int sampled, int full) { return full_run() ? full : sampled; }

  net::LocalRendezvous rendezvous_;
  std::deque<Process> ranks_;
};
INSTANTIATE_OVER_TRANSPORTS(Processes);

// Silence alone would take longer to notice than the test waits.
const Variables kEndlessTimeout = {{"SENNIT_TIMEOUT", "10000"}};

TEST_P(Processes, EverySurvivorNamesAKilledRank) {
  for (int round = 0; round < rounds(4, 24) && !HasFailure(); ++round) {
    Variables variables = kEndlessTimeout;
    variables["SENNIT_ALGORITHM"] = round % 2 == 0 ? "auto" : "ring";
    start_all(4, {"init", "work", "ready", "work-for-ever"}, variables);
    int victim = round / 2 % 4;
    signal_when_ready(victim, SIGKILL, mix(0, round) % 10000);
    expect_others_to_name(victim, SENNIT_PEER_LOST);
  }
}

TEST_P(Processes, ARankKilledBeforeItsFirstCallIsNamed) {
  for (int rank = 0; rank < 4; ++rank) start(rank, 4, {"init", "ready", rank == 3 ? "pause" : "work"}, kEndlessTimeout);
  signal_when_ready(3, SIGKILL);
  expect_others_to_name(3, SENNIT_PEER_LOST);
}

TEST_P(Processes, ALivingChildDoesNotHideItsParentsDeath) {
  start_all(4, {"init", "work", "fork-sleeper", "ready", "work-for-ever"}, kEndlessTimeout);
  signal_when_ready(2, SIGKILL);
  expect_others_to_name(2, SENNIT_PEER_LOST);
}

// The child must abandon its copy of the parent's state, which LeakSanitizer would report.
TEST_P(Processes, AChildThatExitsDisturbsNobody) {
  start_all(3, {"init", "work", "fork-child-that-exits", "work", "destroy"}, {{"LSAN_OPTIONS", "detect_leaks=0"}});
  expect_success();
}

// It is both silent and late, and either limit may be the first to pass.
TEST_P(Processes, EverySurvivorNamesAStoppedRank) {
  start_all(4, {"init", "work", "ready", "work-for-ever"}, {{"SENNIT_TIMEOUT", "3"}});
  signal_when_ready(2, SIGSTOP);
  for (int rank : {0, 1, 3}) {
    int status = ranks_[rank].end();
    ASSERT_TRUE(status == SENNIT_PEER_LOST || status == SENNIT_TIMED_OUT) << status << ": " << ranks_[rank].output();
    EXPECT_TRUE(mentions(ranks_[rank].output(), {"rank 2"}));
  }
}

TEST_P(Processes, ARankStoppedForAMomentCarriesOn) {
  start_all(3, {"init", "ready", "work", "work", "nap", "work", "destroy"});
  signal_when_ready(1, SIGSTOP);
  std::this_thread::sleep_for(std::chrono::milliseconds(600));
  ranks_[1].signal(SIGCONT);
  expect_success();
}

TEST_P(Processes, RankZeroMayStartLast) {
  for (int rank : {2, 1}) start(rank, 3, {"init", "work", "destroy"});
  start(0, 3, {"nap", "init", "work", "destroy"});
  expect_success();
}

TEST_P(Processes, AnAbsentRankIsNamed) {
  for (int rank : {0, 1, 3}) start(rank, 4, {"ready", "pause", "init"}, {{"SENNIT_TIMEOUT", "1.5"}});
  for (Process& process : ranks_) ASSERT_TRUE(process.becomes_ready());
  for (Process& process : ranks_) process.resume();
  for (Process& process : ranks_) EXPECT_TRUE(process.ends_with(SENNIT_TIMED_OUT, {"rank 2"}));
}

TEST_P(Processes, ARankWithABadSettingTellsTheOthers) {
  for (int culprit : {0, 2}) {
    ranks_.clear();
    for (int rank = 0; rank < 3; ++rank) start(rank, 3, {"init"}, {{"SENNIT_THREADS", rank == culprit ? "many" : "1"}});
    ASSERT_TRUE(ranks_[culprit].ends_with(SENNIT_INVALID_ARGUMENT, {"SENNIT_THREADS", "many"}));
    ASSERT_GT(ranks_[1].end(), 0);
    EXPECT_TRUE(mentions(ranks_[1].output(), {"rank " + std::to_string(culprit), "SENNIT_THREADS", "many"}));
    EXPECT_GT(ranks_[2 - culprit].end(), 0);
  }
}

TEST_P(Processes, ARankWithNoPortTellsTheOthers) {
  net::LocalRendezvous reserved;
  auto taken = net::bootstrap::Place::parse(reserved.address(), "the test");
  Descriptor occupant = net::bootstrap::listen_at(taken);
  ASSERT_TRUE(occupant);
  std::string port = std::to_string(taken.port);
  start(0, 2, {"init"});
  start(1, 2, {"init"}, {{"SENNIT_TRANSPORT", "tcp"}, {"SENNIT_PORT_RANGE", port}});
  for (Process& process : ranks_) {
    ASSERT_GT(process.end(), 0);
    EXPECT_TRUE(mentions(process.output(), {"SENNIT_PORT_RANGE", port}));
  }
  EXPECT_TRUE(mentions(ranks_[0].output(), {"rank 1"}));
}

TEST_P(Processes, AFinishedJobSucceedsWhoeverDestroys) {
  for (int round = 0; round < rounds(6, 50) && !HasFailure(); ++round) {
    ranks_.clear();
    for (int rank = 0; rank < 3; ++rank) {
      Script script = {"init", "work"};
      if (rank < round % 3) script.emplace_back("destroy");
      start(rank, 3, script);
    }
    expect_success();
  }
}

TEST_P(Processes, ARankThatExitsEarlyIsNamed) {
  for (int rank = 0; rank < 3; ++rank) {
    Script script = {"init", "work", "post-and-forget"};
    if (rank != 1) script.emplace_back("work");
    start(rank, 3, script, kEndlessTimeout);
  }
  EXPECT_TRUE(ranks_[1].ends_with(0));
  expect_others_to_name(1, SENNIT_PEER_LOST);
}

TEST_P(Processes, TimerSignalsInterruptNothing) {
  for (int round = 0; round < rounds(4, 50) && !HasFailure(); ++round) {
    start_all(3, {"timer-signals", "init", "work", "work", "destroy"});
    expect_success();
  }
}

TEST(Rendezvous, JoinsThreadsOfOneProcess) {
  net::LocalRendezvous rendezvous;
  run_job({.size = 3}, [&](Rank& me) {
    sennit_group* second = nullptr;
    must(sennit_init(me.size - 1 - me.rank, me.size, rendezvous.address().c_str(), &second));
    EXPECT_EQ(sennit_group_rank(second), me.size - 1 - me.rank);
    run_case(second, {.count = 1009});
    sennit_group_destroy(second);
  });
}

}  // namespace
}  // namespace sennit::test
