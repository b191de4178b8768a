// Every collective gives the right bytes and touches no others.
#include <atomic>
#include <thread>

#include "tests/collectives/job.h"
#include "tests/collectives/trial.h"
#include "tests/support/effort.h"

namespace sennit::test {
namespace {

using Results = OverTransport;
INSTANTIATE_OVER_TRANSPORTS(Results);

constexpr std::array kRankCounts = {1, 2, 3, 5, 8};
constexpr std::array kAlgorithms = {"auto", "one-shot", "direct", "radix", "radix:3", "radix:4", "ring", "two-level"};

// Each kind in place and not, with the root, the alignment and the data changing from call to call.
void run_all_kinds(const Rank& me, Case what, std::initializer_list<uint64_t> counts) {
  for (uint64_t count : counts) {
    for (Kind kind : kAllKinds) {
      for (bool in_place : {false, true}) {
        what.kind = kind;
        what.count = count;
        what.in_place = in_place;
        what.root = static_cast<int>(mix(1, ++what.seed) % me.size);
        what.misalignment =
            std::array<size_t, 4>{0, 1, size_of(what.type), 3 * size_of(what.type)}[mix(2, what.seed) % 4];
        run_case(me.group, what);
      }
    }
  }
}

void run_all_reductions(const Rank& me, Case what) {
  for (Kind kind : kReducingKinds) {
    what.kind = kind;
    for (int op = 0; op <= kReduceOps; ++op) {
      what.premultiplied = op == kReduceOps;
      what.op = what.premultiplied ? ReduceOp::kSum : static_cast<ReduceOp>(op);
      what.in_place = mix(1, ++what.seed) % 2 == 0;
      what.root = static_cast<int>(mix(2, what.seed) % me.size);
      run_case(me.group, what);
    }
  }
}

TEST_P(Results, SmallAndEmptyCounts) {
  for (int size : kRankCounts) {
    run_job(ranks(size), [](Rank& me) { run_all_kinds(me, {}, {0, 1, 2, 7, 251}); });
  }
}

TEST_P(Results, BitwiseReductions) {
  run_job(ranks(3), [](Rank& me) {
    for (Kind kind : kReducingKinds) {
      for (ReduceOp op : {ReduceOp::kAnd, ReduceOp::kOr, ReduceOp::kXor}) {
        run_case(me.group, {.kind = kind, .count = 5, .type = DataType::kInt8, .op = op});
        run_case(me.group, {.kind = kind, .count = 20011, .type = DataType::kUint64, .op = op, .misalignment = 1});
      }
    }
    float value = 0;
    EXPECT_TRUE(fails_with(sennit_all_reduce(me.group, &value, &value, 1, SENNIT_FLOAT32, SENNIT_BXOR, 0, nullptr),
                           SENNIT_INVALID_ARGUMENT, {"xor", "integer", "float32"}));
  });
}

TEST_P(Results, CountsOfManyBlocks) {
  for (int size : kRankCounts) {
    run_job(ranks(size), [](Rank& me) {
      run_all_kinds(me, {}, {10007});
      if (me.size <= 3 || full_run()) run_all_kinds(me, {}, {150001});
      if (me.size <= 3 && full_run()) run_all_kinds(me, {}, {1500007});
    });
  }
}

// Large enough for the stores that bypass the cache.
TEST_P(Results, AllReduceBeyondTheCache) {
  for (int size : {2, 3}) {
    run_job(ranks(size), [](Rank& me) {
      uint64_t count = full_run() ? 16777259 : 4194319;
      run_case(me.group, {.count = count, .in_place = me.size == 3, .misalignment = 4});
    });
  }
}

TEST_P(Results, RanksMayDifferInPlacementAndPriority) {
  run_job(ranks(3), [](Rank& me) {
    for (Kind kind : kAllKinds) {
      if (kind == Kind::kAllToAllV) continue;  // in place restricts its counts
      for (uint64_t count : {5, 100003}) {
        run_case(me.group, {.kind = kind, .count = count, .in_place = me.rank == 1, .priority = me.rank - 1});
      }
    }
  });
}

TEST_P(Results, EveryTypeAndReduction) {
  for (int size : {1, 2, 5}) {
    run_job(ranks(size), [](Rank& me) {
      for (int number = 0; number < kDataTypes; ++number) {
        auto type = static_cast<DataType>(number);
        run_all_reductions(me, {.count = 67, .type = type, .misalignment = size_of(type), .seed = mix(0, number)});
        run_all_kinds(me, {.type = type}, {13});
        if (full_run()) run_all_reductions(me, {.count = 40009, .type = type});
      }
    });
  }
}

TEST_P(Results, EveryAlgorithmWithTinyBlocks) {
  for (const char* algorithm : kAlgorithms) {
    for (int size : full_run() ? std::vector{2, 3, 4, 5, 6, 7, 8} : std::vector{2, 5}) {
      run_job(ranks(size, {{"SENNIT_ALGORITHM", algorithm}, {"SENNIT_BLOCK_SIZE", "100"}}), [](Rank& me) {
        run_all_kinds(me, {.type = DataType::kInt64}, {0, 3, 131});
        run_all_reductions(me, {.count = 211, .type = DataType::kBfloat16});
      });
    }
  }
}

TEST_P(Results, EveryAlgorithmWithLargeBlocks) {
  for (const char* algorithm : kAlgorithms) {
    run_job(ranks(4, {{"SENNIT_ALGORITHM", algorithm}}), [](Rank& me) {
      run_case(me.group, {.count = 300007, .in_place = true});
      run_case(me.group, {.kind = Kind::kReduceScatterV, .count = 50021, .op = ReduceOp::kAvg});
      run_case(me.group, {.kind = Kind::kAllGatherV, .count = 50021});
    });
  }
}

TEST_P(Results, TheLargestBlockSize) {
  run_job(ranks(2, {{"SENNIT_BLOCK_SIZE", "16M"}}), [](Rank& me) { run_case(me.group, {.count = 8400017}); });
}

TEST_P(Results, BarrierWaitsForTheLastRank) {
  for (int size : kRankCounts) {
    std::atomic<int> arrivals = 0;
    run_job(ranks(size), [&](Rank& me) {
      for (int round = 0; round < me.size; ++round) {
        if (round == me.rank) std::this_thread::sleep_for(std::chrono::milliseconds(5));
        ++arrivals;
        must(sennit_barrier(me.group, 0, nullptr));
        EXPECT_GE(arrivals, (round + 1) * me.size);
      }
    });
  }
}

// Shared memory within each host and TCP between them.
TEST(Hosts, EvenUnevenAndInterleavedPlacements) {
  for (std::string_view placement : {"aabb", "abbbc", "ababab"}) {
    for (const char* algorithm : {"auto", "two-level"}) {
      JobSpec spec{.size = static_cast<int>(placement.size()), .settings = {{"SENNIT_ALGORITHM", algorithm}}};
      for (int rank = 0; rank < spec.size; ++rank) spec.settings_of_rank[rank]["NCCL_HOSTID"] = placement[rank];
      run_job(spec, [](Rank& me) {
        run_all_kinds(me, {}, {0, 3, 5003});
        run_all_reductions(me, {.count = 1009, .type = DataType::kFloat16});
        run_case(me.group, {.count = 300007});
      });
    }
  }
}

TEST(Hosts, SeveralStreamsAndThreads) {
  Variables settings = {{"SENNIT_TRANSPORT", "tcp"}, {"SENNIT_TCP_STREAMS", "4"}, {"SENNIT_THREADS", "3"}};
  run_job({.size = 3, .settings = settings}, [](Rank& me) {
    run_all_kinds(me, {}, {1, 100003});
    run_case(me.group, {.count = 2000003});
  });
}

}  // namespace
}  // namespace sennit::test
