// Ranks that disagree on a call or a setting all fail, and are shown both sides.
#include <cstring>

#include "tests/collectives/job.h"
#include "tests/collectives/trial.h"

namespace sennit::test {
namespace {

using enum Kind;

class Mismatch : public OverTransport {
 protected:
  // The last rank makes the odd call. The failure must also be final.
  static void expect_seen(const Case& usual, const Case& odd, Words both_sides, const Variables& settings = {}) {
    for (int size : {2, 5}) {
      run_job(ranks(size, settings), [&](Rank& me) {
        Trial trial(me.group, me.rank == me.size - 1 ? odd : usual);
        SCOPED_TRACE(trial.describe());
        EXPECT_TRUE(fails_with(trial.start(nullptr), SENNIT_MISMATCH, both_sides));
        EXPECT_TRUE(trial.guards_intact());
        EXPECT_TRUE(fails_with(sennit_barrier(me.group, 0, nullptr), SENNIT_MISMATCH, both_sides));
      });
    }
  }

  // For what only two ranks can see: the others, and a sender, may learn of it in their next call.
  static void expect_seen_by_next_call(const std::function<sennit_status(const Rank&)>& call, Words both_sides) {
    run_job(ranks(3), [&](Rank& me) {
      sennit_status status = call(me);
      EXPECT_TRUE(me.rank != 1 || status != SENNIT_OK);
      if (status == SENNIT_OK) status = sennit_barrier(me.group, 0, nullptr);
      EXPECT_TRUE(fails_with(status, SENNIT_MISMATCH, both_sides));
    });
  }
};
INSTANTIATE_OVER_TRANSPORTS(Mismatch);

TEST_P(Mismatch, CountsThatAreClose) {
  expect_seen({.count = 1000}, {.count = 1002}, {"1000", "1002"});
  expect_seen({.count = 300002}, {.count = 300000}, {"300000", "300002"});
}

TEST_P(Mismatch, CountsThatChooseDifferentAlgorithms) {
  expect_seen({.count = 17}, {.count = 500009}, {"17", "500009"});
  expect_seen({.count = 500009}, {.count = 17}, {"17", "500009"});
  expect_seen({.count = 4099}, {.count = 0}, {"4099", " 0"});
}

TEST_P(Mismatch, CountsThatAgreeInTheirFirstBlocks) {
  for (const char* algorithm : {"direct", "radix", "ring"}) {
    expect_seen({.count = 1280}, {.count = 2560}, {"1280", "2560"},
                {{"SENNIT_ALGORITHM", algorithm}, {"SENNIT_BLOCK_SIZE", "64"}});
  }
}

TEST_P(Mismatch, CountsOfTheOtherCollectives) {
  for (Kind kind : {kReduceScatter, kReduce, kAllGather, kBroadcast, kGather, kScatter, kAllToAll}) {
    expect_seen({.kind = kind, .count = 1000}, {.kind = kind, .count = 1002}, {"1000", "1002"});
  }
}

TEST_P(Mismatch, Types) { expect_seen({}, {.type = DataType::kFloat32}, {"int32", "float32"}); }

TEST_P(Mismatch, Reductions) {
  expect_seen({}, {.op = ReduceOp::kMax}, {"sum", "max"});
  expect_seen({}, {.premultiplied = true}, {"premul"});
}

TEST_P(Mismatch, Roots) {
  for (Kind kind : {kBroadcast, kReduce, kGather, kScatter}) {
    expect_seen({.kind = kind, .root = 0}, {.kind = kind, .root = 1}, {"root 0", "root 1"});
  }
  expect_seen({.kind = kBroadcast, .count = 100003, .root = 1}, {.kind = kBroadcast, .count = 100003, .root = 0},
              {"root 0", "root 1"});
}

TEST_P(Mismatch, Collectives) {
  expect_seen({}, {.kind = kAllGather}, {"all-reduce", "all-gather"});
  expect_seen({.kind = kBroadcast, .count = 100003}, {.kind = kGather, .count = 100003}, {"broadcast", "gather"});
  expect_seen({.kind = kAllToAll}, {.kind = kAllToAllV}, {"all-to-all"});
}

TEST_P(Mismatch, SharesWithTheSameTotal) {
  run_job(ranks(3), [](Rank& me) {
    std::array<uint64_t, 3> shares = {4, 5, 6};
    if (me.rank == 2) std::swap(shares[0], shares[1]);
    std::array<int32_t, 15> input{}, output{};
    EXPECT_TRUE(
        fails_with(sennit_all_gather_v(me.group, input.data(), output.data(), shares.data(), SENNIT_INT32, 0, nullptr),
                   SENNIT_MISMATCH, {"shares"}));
  });
}

TEST_P(Mismatch, HeldAgainstPlainOrOtherBlocks) {
  for (bool plain : {false, true}) {
    run_job(ranks(3), [&](Rank& me) {
      Trial trial(me.group, {.count = 1000});
      sennit_held* held = nullptr;
      sennit_status status = plain && me.rank == 2
                                 ? trial.start(nullptr)
                                 : sennit_all_reduce_held(me.group, trial.input(), trial.output(), 1000, SENNIT_INT32,
                                                          SENNIT_SUM, me.rank == 2 ? 250 : 500, 0, &held, nullptr);
      EXPECT_TRUE(fails_with(status, SENNIT_MISMATCH, {"held"}));
      EXPECT_TRUE(trial.guards_intact());
    });
  }
}

TEST_P(Mismatch, SendAndReceive) {
  auto expect_seen_for = [](uint64_t sent, uint64_t received, sennit_type received_type, Words both_sides) {
    expect_seen_by_next_call(
        [&](const Rank& me) {
          std::vector<int32_t> data(me.rank == 0 ? sent : received);
          if (me.rank == 0) return sennit_send(me.group, data.data(), sent, SENNIT_INT32, 1, 0, 0, nullptr);
          if (me.rank == 1) return sennit_receive(me.group, data.data(), received, received_type, 0, 0, 0, nullptr);
          return SENNIT_OK;
        },
        both_sides);
  };
  expect_seen_for(102, 100, SENNIT_INT32, {"100", "102"});
  expect_seen_for(17, 500009, SENNIT_INT32, {"17", "500009"});
  expect_seen_for(500009, 17, SENNIT_INT32, {"17", "500009"});
  expect_seen_for(100, 100, SENNIT_FLOAT32, {"int32", "float32"});
}

TEST_P(Mismatch, OnePairOfAnUnevenAllToAll) {
  for (uint64_t sent : {0, 102, 300000}) {
    expect_seen_by_next_call(
        [&](const Rank& me) {
          const uint64_t input_counts[] = {100, me.rank == 0 ? sent : 100, 100}, input_offsets[] = {0, 200, 100};
          const uint64_t output_counts[] = {100, 100, 100}, output_offsets[] = {0, 100, 200};
          std::vector<int8_t> input(200 + input_counts[1]), output(300);
          return sennit_all_to_all_v(me.group, input.data(), input_counts, input_offsets, output.data(), output_counts,
                                     output_offsets, SENNIT_INT8, 0, nullptr);
        },
        {"100", std::to_string(sent)});
  }
}

void expect_refused_start(const Variables& of_rank_1, sennit_status expected, Words words) {
  run_job({.size = 3, .settings_of_rank = {{1, of_rank_1}}, .may_fail_to_start = true}, [&](Rank& me) {
    EXPECT_TRUE(fails_with(me.start, expected, words));
    EXPECT_EQ(me.group, nullptr);
  });
}

TEST(Start, SettingsThatMustBeEqual) {
  expect_refused_start({{"SENNIT_ALGORITHM", "ring"}}, SENNIT_MISMATCH, {"SENNIT_ALGORITHM", "ring", "auto", "rank 1"});
  expect_refused_start({{"SENNIT_DETERMINISTIC", "1"}}, SENNIT_MISMATCH, {"SENNIT_DETERMINISTIC", "rank 1"});
  expect_refused_start({{"SENNIT_WIRE", "bf16"}}, SENNIT_MISMATCH, {"SENNIT_WIRE", "exact", "bf16 on rank 1"});
  expect_refused_start({{"SENNIT_BLOCK_SIZE", "1000"}}, SENNIT_MISMATCH, {"SENNIT_BLOCK_SIZE", "1000", "rank 1"});
  run_job({.settings = {{"SENNIT_ALGORITHM", "radix:3"}},
           .settings_of_rank = {{1, {{"SENNIT_ALGORITHM", "radix:4"}}}},
           .may_fail_to_start = true},
          [](Rank& me) {
            EXPECT_TRUE(fails_with(me.start, SENNIT_MISMATCH, {"radix:3", "radix:4"}));
          });
}

TEST(Start, SettingsThatMayDiffer) {
  const std::vector<Variables> differences = {{{"SENNIT_TRANSPORT", "tcp"}},
                                              {{"SENNIT_TRANSPORT", "shm"}},
                                              {{"SENNIT_TRANSPORT", "tcp"}, {"SENNIT_TCP_STREAMS", "3"}},
                                              {{"SENNIT_TRANSPORT", "tcp"}, {"SENNIT_THREADS", "2"}},
                                              {{"SENNIT_TIMEOUT", "500"}},
                                              {{"NCCL_SOCKET_FAMILY", "AF_INET"}, {"NCCL_HOSTID", "elsewhere"}}};
  for (const Variables& difference : differences) {
    SCOPED_TRACE(testing::PrintToString(difference));
    run_job({.size = 3, .settings_of_rank = {{1, difference}}}, [](Rank& me) {
      for (uint64_t count = 1; count < 1000000; count *= 7) run_case(me.group, {.count = count});
    });
  }
}

TEST(Start, RanksWithNoTransportInCommon) {
  run_job({.settings_of_rank = {{0, {{"SENNIT_TRANSPORT", "tcp"}}}, {1, {{"SENNIT_TRANSPORT", "shm"}}}},
           .may_fail_to_start = true},
          [](Rank& me) {
            EXPECT_NE(me.start, SENNIT_OK);
            EXPECT_TRUE(mentions(sennit_last_error(), {"SENNIT_TRANSPORT"}));
          });
}

TEST(Start, ABadSettingOnOneRankFailsThemAll) {
  expect_refused_start({{"SENNIT_BLOCK_SIZE", "abc"}}, SENNIT_INVALID_ARGUMENT, {"rank 1", "SENNIT_BLOCK_SIZE", "abc"});
  expect_refused_start({{"NCCL_SOCKET_IFNAME", "nosuch0"}}, SENNIT_INVALID_ARGUMENT, {"rank 1", "nosuch0"});
}

TEST(Start, ABrokenExchange) {
  sennit_group* group = nullptr;
  sennit_exchange failing = [](void*, const void*, size_t, void*) { return 42; };
  EXPECT_TRUE(fails_with(sennit_init_with_exchange(0, 2, failing, nullptr, &group), SENNIT_SYSTEM_ERROR, {"42"}));
  sennit_exchange repeating = [](void*, const void* mine, size_t bytes, void* all) {
    for (size_t rank = 0; rank < 2; ++rank) std::memcpy(static_cast<char*>(all) + rank * bytes, mine, bytes);
    return 0;
  };
  EXPECT_TRUE(fails_with(sennit_init_with_exchange(0, 2, repeating, nullptr, &group), SENNIT_MISMATCH, {"rank 1"}));
  EXPECT_EQ(group, nullptr);
}

}  // namespace
}  // namespace sennit::test
