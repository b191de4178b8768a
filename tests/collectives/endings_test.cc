// Aborts, timeouts and ranks that leave.
#include <cstring>
#include <thread>

#include "tests/collectives/job.h"
#include "tests/collectives/trial.h"
#include "tests/support/effort.h"

namespace sennit::test {
namespace {

using namespace std::chrono_literals;

using Endings = OverTransport;
INSTANTIATE_OVER_TRANSPORTS(Endings);

constexpr std::array<uint64_t, 2> kSmallAndLarge = {1, 500009};

TEST_P(Endings, AbortReachesEveryRankWithItsReason) {
  for (uint64_t count : kSmallAndLarge) {
    run_job(ranks(5), [&](Rank& me) {
      Trial trial(me.group, {.count = count});
      sennit_request* request = nullptr;
      if (me.rank != 3) must(trial.start(&request));
      me.meet();
      if (me.rank == 3) must(sennit_group_abort(me.group, "the loss is NaN"));
      if (me.rank != 3) {
        EXPECT_TRUE(fails_with(sennit_wait(request), SENNIT_ABORTED, {"rank 3", "the loss is NaN"}));
      }
      EXPECT_TRUE(fails_with(sennit_barrier(me.group, 0, nullptr), SENNIT_ABORTED, {"the loss is NaN"}));
    });
  }
}

TEST_P(Endings, AbortWakesAWaiterWithNoHelpFromPeers) {
  run_job(ranks(2), [](Rank& me) {
    if (me.rank == 0) {
      std::jthread watchdog([&] {
        std::this_thread::sleep_for(50ms);
        EXPECT_EQ(sennit_group_abort(me.group, nullptr), SENNIT_OK);
      });
      EXPECT_TRUE(fails_with(sennit_barrier(me.group, 0, nullptr), SENNIT_ABORTED));
    }
    me.meet();
  });
}

TEST_P(Endings, AnAbortsReasonStaysOnItsLine) {
  run_job(ranks(2), [](Rank& me) {
    if (me.rank == 0) must(sennit_group_abort(me.group, ("{} %s\n\x1b[2J" + std::string(10000, 'x')).c_str()));
    EXPECT_TRUE(fails_with(sennit_barrier(me.group, 0, nullptr), SENNIT_ABORTED, {"{} %s"}));
    EXPECT_EQ(std::strpbrk(sennit_last_error(), "\n\x1b"), nullptr);
  });
}

// Rank 0 stops in mid-transfer and overwrites its buffer, which nothing may then write or send.
TEST_P(Endings, NoBufferIsInUseAfterAbortOrDestroy) {
  for (int round = 0; round < (full_run() ? 40 : 6); ++round) {
    run_job(ranks(3), [&](Rank& me) {
      const std::vector<uint8_t> poison(8 << 20, 0xff);
      std::vector<uint8_t> data(poison.size(), 1);
      sennit_request* request = nullptr;
      must(sennit_all_reduce(me.group, data.data(), data.data(), data.size(), SENNIT_UINT8, SENNIT_MAX, 0, &request));
      me.meet();
      if (me.rank == 0) {
        std::this_thread::sleep_for(round * 300us);
        round % 2 == 0 ? must(sennit_group_abort(me.group, "stop")) : me.destroy_group();
        data = poison;
      } else if (sennit_status status = sennit_wait(request); status == SENNIT_OK) {
        EXPECT_TRUE(data == std::vector<uint8_t>(data.size(), 1));
      } else {
        EXPECT_TRUE(mentions(sennit_last_error(), {"rank 0"}));
      }
      me.meet();
      EXPECT_TRUE(me.rank != 0 || data == poison);
    });
  }
}

TEST_P(Endings, TestReportsAFailureAsAnEnd) {
  run_job(ranks(2), [](Rank& me) {
    if (me.rank == 1) return me.meet();
    sennit_request* request = nullptr;
    must(sennit_barrier(me.group, 0, &request));
    must(sennit_group_abort(me.group, "stop"));
    int done = 0;
    EXPECT_TRUE(fails_with(sennit_test(request, &done), SENNIT_ABORTED));
    EXPECT_EQ(done, 1);
    me.meet();
  });
}

TEST_P(Endings, ARankThatDestroysItsGroupEarlyIsNamed) {
  for (uint64_t count : kSmallAndLarge) {
    run_job(ranks(5), [&](Rank& me) {
      if (me.rank == 2) return;
      EXPECT_TRUE(fails_with(Trial(me.group, {.count = count}).start(nullptr), SENNIT_PEER_LOST, {"rank 2"}));
    });
  }
}

// Its connections live on for the parent, so only the group's own farewell can tell.
TEST_P(Endings, ARankThatDestroysASubgroupEarlyIsNamed) {
  for (uint64_t count : kSmallAndLarge) {
    run_job(ranks(3), [&](Rank& me) {
      sennit_group* group = nullptr;
      must(sennit_group_split(me.group, 0, 0, &group));
      me.meet();
      if (me.rank != 2) {
        EXPECT_TRUE(fails_with(Trial(group, {.count = count}).start(nullptr), SENNIT_PEER_LOST, {"rank 2"}));
      }
      sennit_group_destroy(group);
      run_case(me.group, {});
    });
  }
}

TEST_P(Endings, AReceiveFromARankThatLeftFails) {
  run_job(ranks(2), [](Rank& me) {
    if (me.rank == 1) return;
    int32_t value = 0;
    EXPECT_TRUE(
        fails_with(sennit_receive(me.group, &value, 1, SENNIT_INT32, 1, 0, 0, nullptr), SENNIT_PEER_LOST, {"rank 1"}));
  });
}

TEST_P(Endings, ARankThatLeavesAfterItsLastCallHarmsNobody) {
  run_job(ranks(3), [](Rank& me) {
    run_case(me.group, {.count = 100003});
    if (me.rank == 2) me.destroy_group();
    me.meet();
    if (me.rank == 2) return;
    std::this_thread::sleep_for(250ms);
    int32_t value = me.rank == 0 ? 7 : 0;
    must(me.rank == 0 ? sennit_send(me.group, &value, 1, SENNIT_INT32, 1, 0, 0, nullptr)
                      : sennit_receive(me.group, &value, 1, SENNIT_INT32, 0, 0, 0, nullptr));
    EXPECT_EQ(value, 7);
  });
}

// In a ring, most ranks wait for a neighbour that is not to blame.
TEST_P(Endings, ALateRankIsNamedAtTheTimeout) {
  for (std::pair call : {std::pair{"auto", 1U}, {"auto", 500009U}, {"ring", 1009U}}) {
    run_job(ranks(4, {{"SENNIT_ALGORITHM", call.first}}), [&](Rank& me) {
      must(sennit_group_set_timeout(me.group, 1.5));
      Trial trial(me.group, {.count = call.second});
      me.meet();
      if (me.rank != 2) {
        EXPECT_TRUE(fails_with(trial.start(nullptr), SENNIT_TIMED_OUT, {"all-reduce", "rank 2"}));
      }
      me.meet();
      sennit_status next = sennit_barrier(me.group, 0, nullptr);
      // The late rank may read the others' call, which is not its own, before the news of their timeout.
      if (me.rank == 2 && next == SENNIT_MISMATCH) return;
      EXPECT_TRUE(fails_with(next, SENNIT_TIMED_OUT));
    });
  }
}

// The rank is later than a peer may be silent, but its heartbeats show that it lives.
TEST_P(Endings, LateIsNotDead) {
  run_job(ranks(2, {{"SENNIT_TIMEOUT", "1.5"}}), [](Rank& me) {
    must(sennit_group_set_timeout(me.group, 0));
    if (me.rank == 1) std::this_thread::sleep_for(2s);
    run_case(me.group, {.count = 100003});
  });
}

TEST_P(Endings, IdleTimeDoesNotCountAgainstTheTimeout) {
  run_job(ranks(2), [](Rank& me) {
    must(sennit_group_set_timeout(me.group, 1));
    std::this_thread::sleep_for(1100ms);
    me.meet();
    if (me.rank == 1) std::this_thread::sleep_for(150ms);
    run_case(me.group, {});
  });
}

}  // namespace
}  // namespace sennit::test
