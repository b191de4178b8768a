// Every operation on device buffers gives the bits that it gives on host memory.

#include <array>

#include "tests/device/rig.h"
#include "tests/support/effort.h"

namespace sennit::test {
namespace {

TEST(DeviceResults, EveryTypeAndReductionHasTheHostsBits) {
  run_on_gpus({.size = 3}, [](GpuRank& rank) {
    uint64_t seed = 0;
    for (int type = 0; type < kDataTypes; ++type) {
      for (int op = 0; op <= kReduceOpsWithBitwise; ++op) {
        bool premultiplied = op == kReduceOpsWithBitwise;
        Case what{.type = static_cast<DataType>(type), .op = static_cast<ReduceOp>(premultiplied ? 0 : op)};
        if (is_bitwise(what.op) && is_float(what.type)) continue;
        what.seed = ++seed;
        what.premultiplied = premultiplied;
        what.kind = kReducingKinds.at(mix(seed, 0) % kReducingKinds.size());
        what.count = 1 + mix(seed, 1) % 3000;
        what.in_place = mix(seed, 2) % 2 == 0;
        what.misalignment = mix(seed, 3) % 16;
        compare_with_host(rank, what);
      }
    }
  });
}

TEST(DeviceResults, ANarrowWireLeavesThemExact) {
  constexpr size_t kCount = kMiB / sizeof(float);
  run_on_gpus({.size = 2, .settings = {{"SENNIT_WIRE", "bf16"}}}, [](GpuRank& rank) {
    // As floats these are subnormals, which add as the integers do, and of which bfloat16 would keep little.
    Numbers numbers(rank, kCount, rank.rank);
    must(sennit_all_reduce_on_stream(rank.group, numbers.data(), numbers.data(), kCount, SENNIT_FLOAT32, SENNIT_SUM, 0,
                                     rank.stream(), nullptr));
    EXPECT_TRUE(numbers.are_summed());

    numbers.set(rank.rank);
    sennit_held* held = nullptr;
    rank.on_stream();
    must(sennit_all_reduce_held(rank.group, numbers.data(), numbers.data(), kCount, SENNIT_FLOAT32, SENNIT_SUM, 0, 0,
                                &held, nullptr));
    rank.on_stream();
    must(sennit_held_release(held, 0, 0, nullptr));
    EXPECT_TRUE(numbers.are_summed());
  });
}

TEST(DeviceResults, EveryCollectiveIsRightInPlaceAndNot) {
  for (int size : {1, 2, 4}) {
    run_on_gpus(
        {.size = size, .settings = {{"SENNIT_BLOCK_SIZE", "4K"}, {"SENNIT_TRANSPORT", size == 2 ? "tcp" : "shm"}}},
        [](GpuRank& rank) {
          uint64_t seed = 0;
          for (Kind kind : kAllKinds) {
            for (uint64_t count : {0, 1, 4099}) {
              for (bool in_place : {false, true}) {
                ++seed;
                run_on_device(rank, {.kind = kind,
                                     .count = count,
                                     .root = static_cast<int>(seed % rank.size),
                                     .in_place = in_place,
                                     .misalignment = seed % 7,
                                     .seed = seed});
              }
            }
          }
        });
  }
}

TEST(DeviceResults, EveryAlgorithmAddsInTheHostsOrder) {
  for (const char* algorithm : {"one-shot", "direct", "radix", "ring", "two-level"}) {
    JobSpec spec{.size = 5, .settings = {{"SENNIT_ALGORITHM", algorithm}, {"SENNIT_BLOCK_SIZE", "4K"}}};
    run_on_gpus(on_hosts(spec, "ababb"), [](GpuRank& rank) {
      uint64_t seed = 0;
      for (Kind kind : {Kind::kAllReduce, Kind::kReduceScatter, Kind::kAllGather, Kind::kReduce, Kind::kBroadcast}) {
        for (uint64_t count : {3, kind == Kind::kAllReduce ? 11003 : 2503}) {
          for (bool in_place : {false, true}) {
            ++seed;
            compare_with_host(rank, {.kind = kind,
                                     .count = count,
                                     .type = DataType::kFloat32,
                                     .op = seed % 3 == 0 ? ReduceOp::kAvg : ReduceOp::kSum,
                                     .premultiplied = seed % 3 == 1 && kind <= Kind::kReduce,
                                     .root = 3,
                                     .in_place = in_place,
                                     .seed = seed});
          }
        }
      }
    });
  }
}

// Here a GPU's blocks are larger than the host's, unless that would change the order of addition.
TEST(DeviceResults, LargeCallsHaveTheHostsBits) {
  for (const char* algorithm : {"auto", "ring"}) {
    run_on_gpus({.size = 3, .settings = {{"SENNIT_ALGORITHM", algorithm}}}, [](GpuRank& rank) {
      uint64_t count = (full_run() ? 8 : 1) * 300'007;
      compare_with_host(rank, {.count = count, .type = DataType::kFloat32});
      compare_with_host(rank, {.kind = Kind::kReduceScatter, .count = count / 3, .type = DataType::kBfloat16});
      compare_with_host(rank, {.kind = Kind::kAllToAllV, .count = count / 2, .in_place = true});
    });
  }
}

TEST(DeviceResults, ThePublicHalvesMakeAnAllReduce) {
  run_on_gpus({.size = 2}, [](GpuRank& rank) {
    constexpr size_t kShare = 1001;
    Numbers all(rank, 2 * kShare, rank.rank);
    Numbers mine(rank, kShare, 0);
    must(sennit_reduce_scatter_on_stream(rank.group, all.data(), mine.data(), kShare, SENNIT_INT32, SENNIT_SUM, 0,
                                         rank.stream(), nullptr));
    must(sennit_all_gather_on_stream(rank.group, mine.data(), all.data(), kShare, SENNIT_INT32, 0, rank.stream(),
                                     nullptr));
    EXPECT_TRUE(all.are_summed());
  });
}

TEST(DeviceResults, AHeldAllReduceIsReleasedInAnyOrder) {
  run_on_gpus({.size = 3}, [](GpuRank& rank) {
    Numbers numbers(rank, 50'000, rank.rank);
    sennit_held* held = nullptr;
    std::vector<sennit_request*> requests(1);
    rank.on_stream();
    must(sennit_all_reduce_held(rank.group, numbers.data(), numbers.data(), numbers.size(), SENNIT_INT32, SENNIT_SUM,
                                3001, 0, &held, requests.data()));
    EXPECT_TRUE(fails_with(sennit_held_release(held, 0, 0, nullptr), SENNIT_INVALID_ARGUMENT, {"on a stream"}));
    uint64_t blocks = sennit_held_blocks(held);
    for (uint64_t turn = 0; turn < blocks; ++turn) {
      rank.on_stream();
      must(sennit_held_release(held, rank.rank == 1 ? blocks - 1 - turn : turn, 0, &requests.emplace_back()));
    }
    for (sennit_request* request : requests) must(sennit_wait(request));
    EXPECT_TRUE(numbers.are_summed());
  });
}

TEST(DeviceResults, SendsOfSeveralBlocksPairUpByTagAndOrder) {
  run_on_gpus({.size = 2}, [](GpuRank& rank) {
    constexpr std::array<size_t, 3> kCounts = {600'001, 5, 270'000};
    std::vector<Numbers> out;
    std::vector<Numbers> in;
    std::vector<sennit_request*> requests;
    int peer = 1 - rank.rank;
    for (size_t count : kCounts) {
      out.emplace_back(rank, count, 10 * out.size() + rank.rank);
      in.emplace_back(rank, count, -1);
    }
    for (const Numbers& each : out) {
      rank.on_stream();
      must(sennit_send(rank.group, each.data(), each.size(), SENNIT_INT32, peer, 7, 0, &requests.emplace_back()));
    }
    for (const Numbers& each : in) {
      rank.on_stream();
      must(rank.rank == 0 ? sennit_receive(rank.group, each.data(), each.size(), SENNIT_INT32, peer, 7, 0,
                                           &requests.emplace_back())
                          : sennit_internal_receive_any(rank.group, each.data(), each.size(), SENNIT_INT32, 7,
                                                        &requests.emplace_back()));
    }
    for (sennit_request* request : requests) must(sennit_wait(request));
    for (size_t i = 0; i < in.size(); ++i) EXPECT_TRUE(in[i].are(static_cast<int32_t>(10 * i) + peer, 1));
  });
}

// The copies of all ranks together, for one call of `kCount` elements.
void expect_copies(int size, const char* algorithm, Kind kind, int down, int up) {
  constexpr uint64_t kCount = 24'000;
  run_on_gpus({.size = size, .settings = {{"SENNIT_ALGORITHM", algorithm}, {"SENNIT_GPU_BLOCKS", "2"}}},
              [&](GpuRank& rank) { run_on_device(rank, {.kind = kind, .count = kCount}); });
  EXPECT_EQ(fake_cuda::counts().bytes_to_host, down * kCount * sizeof(int32_t)) << algorithm;
  EXPECT_EQ(fake_cuda::counts().bytes_to_device, up * kCount * sizeof(int32_t)) << algorithm;
  EXPECT_EQ(fake_cuda::counts().pageable_copies, 0U);
  EXPECT_LE(fake_cuda::counts().most_blocks, 2U);
}

TEST(DeviceResults, NothingIsCopiedDownTwiceNorFetchedAgain) {
  expect_copies(3, "one-shot", Kind::kAllReduce, 3, 6);
  expect_copies(3, "direct", Kind::kAllGather, 3, 6);
  expect_copies(3, "ring", Kind::kAllGather, 3, 6);
  expect_copies(3, "ring", Kind::kBroadcast, 1, 2);
}

}  // namespace
}  // namespace sennit::test
