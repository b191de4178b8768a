// What the engine offers the PyTorch backend alone.
#include <algorithm>
#include <atomic>
#include <list>
#include <thread>

#include "collectives/c_api_internal.h"
#include "tests/collectives/job.h"
#include "tests/collectives/trial.h"

namespace sennit::test {
namespace {

using Internal = OverTransport;
INSTANTIATE_OVER_TRANSPORTS(Internal);

// A detached request.
class Watched {
 public:
  Watched(const Rank& me, sennit_request* request, double timeout = -1) : group_(me.group) {
    must(sennit_internal_detach(request, timeout, on_end, this));
  }

  bool ends_within(double seconds) {
    must(sennit_internal_wait(group_, &done_, seconds));
    return notices > 0;
  }
  int end() {
    if (!ends_within(static_cast<double>(patience().count()))) give_up("a detached request did not end");
    return status_;
  }

  std::atomic<int> notices = 0;
  std::string failure;
  int peer = -1;

 private:
  static void on_end(void* context, int status, const char* failure, int peer) {
    auto& self = *static_cast<Watched*>(context);
    self.status_ = status;
    self.failure = failure != nullptr ? failure : "";
    self.peer = peer;
    self.done_ = true;
    ++self.notices;
  }

  sennit_group* group_;
  bool done_ = false;
  int status_ = SENNIT_OK;
};

sennit_request* sum(const Rank& me, std::vector<int32_t>& values, int priority = 0) {
  sennit_request* request = nullptr;
  must(sennit_all_reduce(me.group, values.data(), values.data(), values.size(), SENNIT_INT32, SENNIT_SUM, priority,
                         &request));
  return request;
}

sennit_request* receive_any(const Rank& me, Bytes& into, uint32_t tag) {
  sennit_request* request = nullptr;
  must(sennit_internal_receive_any(me.group, into.data(), into.size(), SENNIT_UINT8, tag, &request));
  return request;
}

void send(const Rank& me, const Bytes& message, uint32_t tag) {
  must(sennit_send(me.group, message.data(), message.size(), SENNIT_UINT8, 0, tag, 0, nullptr));
}

TEST_P(Internal, ANoticeComesOnceWithNobodyWaiting) {
  run_job(ranks(3), [](Rank& me) {
    for (size_t count : {1, 500009}) {
      std::vector<int32_t> values(count, 1);
      Watched watched(me, sum(me, values));
      must(sennit_internal_hand_over(me.group));
      EXPECT_TRUE(eventually([&] { return watched.notices > 0; }));
      EXPECT_EQ(watched.end(), SENNIT_OK);
      EXPECT_EQ(std::ranges::count(values, 3), count);
      must(sennit_barrier(me.group, 0, nullptr));
      EXPECT_EQ(watched.notices, 1);
    }
  });
}

TEST_P(Internal, WaitsEndAtTheirDeadlinesAndCanBeRepeated) {
  run_job(ranks(2), [](Rank& me) {
    std::vector<int32_t> values(7, 1);
    if (me.rank == 1) me.meet();
    Watched watched(me, sum(me, values));
    if (me.rank == 0) {
      std::thread second_waiter([&] { EXPECT_FALSE(watched.ends_within(0.02)); });
      EXPECT_FALSE(watched.ends_within(0.05));
      second_waiter.join();
      me.meet();
    }
    EXPECT_EQ(watched.end(), SENNIT_OK);
    EXPECT_EQ(values[6], 2);
  });
}

TEST_P(Internal, AnOwnTimeoutCountsBehindAnOlderCollective) {
  run_job(ranks(2), [](Rank& me) {
    if (me.rank == 0) {
      std::vector<int32_t> first(1), second(1);
      Watched older(me, sum(me, first));
      must(sennit_internal_fence(me.group));
      Watched younger(me, sum(me, second), 0.2);
      EXPECT_EQ(younger.end(), SENNIT_TIMED_OUT);
      EXPECT_EQ(older.end(), SENNIT_TIMED_OUT);
      EXPECT_TRUE(mentions(younger.failure, {"rank 1", "0.2 s"}));
    }
    me.meet();
  });
}

// Each sum triples the one before it, whatever its priority.
TEST_P(Internal, FencesOrderCollectivesOnOneBuffer) {
  run_job(ranks(3), [](Rank& me) {
    std::vector<int32_t> values(300007, 1);
    std::list<Watched> all;
    for (int round = 0; round < 2; ++round) {
      must(sennit_internal_fence(me.group));
      all.emplace_back(me, sum(me, values, round));
      sennit_held* held = nullptr;
      sennit_request* request = nullptr;
      must(sennit_internal_fence(me.group));
      must(sennit_all_reduce_held(me.group, values.data(), values.data(), values.size(), SENNIT_INT32, SENNIT_SUM, 0, 5,
                                  &held, &request));
      all.emplace_back(me, request);
      must(sennit_internal_fence(me.group));
      must(sennit_held_release(held, 0, 9, &request));
      all.emplace_back(me, request);
    }
    EXPECT_EQ(all.back().end(), SENNIT_OK);
    for (const Watched& earlier : all) EXPECT_EQ(earlier.notices, 1);
    EXPECT_EQ(std::ranges::count(values, 81), values.size());
  });
}

TEST_P(Internal, ReceivesFromAnyRankKeepEachSendersOrder) {
  constexpr int kEach = 4;
  for (size_t bytes : {8, 1000003}) {
    run_job(ranks(4), [&](Rank& me) {
      if (me.rank > 0) {
        for (int i = 0; i < kEach; ++i) send(me, random_bytes(me.rank * kEach + i, bytes), 7);
        return;
      }
      // Half are posted together, and the rest one by one, mostly after their messages have come.
      std::vector<Bytes> buffers(3 * kEach, Bytes(bytes));
      std::list<Watched> all;
      for (Bytes& buffer : buffers) {
        all.emplace_back(me, receive_any(me, buffer, 7));
        if (all.size() > buffers.size() / 2) all.back().end();
      }
      std::array<int, 4> heard{};
      auto buffer = buffers.begin();
      for (Watched& one : all) {
        ASSERT_EQ(one.end(), SENNIT_OK) << one.failure;
        EXPECT_TRUE(*buffer++ == random_bytes(one.peer * kEach + heard.at(one.peer)++, bytes));
      }
      EXPECT_EQ(heard, (std::array{0, kEach, kEach, kEach}));
    });
  }
}

TEST_P(Internal, AReceiveFromAnyRankOutlastsSomeRanksButNotAll) {
  run_job(ranks(3), [](Rank& me) {
    Bytes message = random_bytes(1, 9);
    if (me.rank == 1) me.destroy_group();
    if (me.rank > 0) me.meet();
    if (me.rank == 2) send(me, message, 4);
    if (me.rank == 2) send(me, message, 3);
    if (me.rank > 0) return me.destroy_group();
    Bytes got(9);
    Watched first(me, receive_any(me, got, 3));
    EXPECT_FALSE(first.ends_within(0.8));
    me.meet();
    EXPECT_EQ(first.end(), SENNIT_OK);
    EXPECT_TRUE(first.peer == 2 && got == message);
    Watched second(me, receive_any(me, got, 3));
    EXPECT_EQ(second.end(), SENNIT_PEER_LOST);
  });
}

TEST_P(Internal, LeavingWithAnOpenReceiveDisturbsNobody) {
  run_job(ranks(3), [](Rank& me) {
    Bytes message(4);
    if (me.rank == 2) {
      Watched unmatched(me, receive_any(me, message, 0));
      must(sennit_internal_leave(me.group));
      EXPECT_EQ(unmatched.notices, 1);
      EXPECT_EQ(unmatched.end(), SENNIT_PEER_LOST);
    }
    me.meet();
    if (me.rank == 1) send(me, message, 0);
    if (me.rank == 0) {
      must(sennit_receive(me.group, message.data(), 4, SENNIT_UINT8, 1, 0, 0, nullptr));
      EXPECT_TRUE(fails_with(sennit_receive(me.group, message.data(), 4, SENNIT_UINT8, 2, 0, 0, nullptr),
                             SENNIT_PEER_LOST, {"rank 2"}));
    }
    me.meet();
  });
}

}  // namespace
}  // namespace sennit::test
