// Sums that depend on the order of addition: who gets which bits.
#include <algorithm>
#include <bit>
#include <thread>

#include "collectives/c_api_internal.h"
#include "tests/collectives/job.h"
#include "tests/collectives/values.h"
#include "tests/support/effort.h"

namespace sennit::test {
namespace {

using Repeatability = OverTransport;
INSTANTIATE_OVER_TRANSPORTS(Repeatability);

// Magnitudes vary widely, so that another order of addition gives other bits.
std::vector<float> rough_floats(int rank, size_t count) {
  std::vector<float> values(count);
  for (size_t i = 0; i < count; ++i) {
    uint64_t random = mix(rank, i);
    values[i] = static_cast<float>(static_cast<int32_t>(random)) / static_cast<float>(1 << (random >> 60));
  }
  return values;
}

std::vector<float> sum_in_rank_order(int size, size_t count) {
  std::vector<float> sum = rough_floats(0, count);
  for (int rank = 1; rank < size; ++rank) {
    std::vector<float> next = rough_floats(rank, count);
    for (size_t i = 0; i < count; ++i) sum[i] += next[i];
  }
  return sum;
}

std::vector<float> all_reduced(const Rank& me, size_t count) {
  std::vector<float> values = rough_floats(me.rank, count);
  must(sennit_all_reduce(me.group, values.data(), values.data(), count, SENNIT_FLOAT32, SENNIT_SUM, 0, nullptr));
  return values;
}

TEST_P(Repeatability, SameBitsOnEveryRankAndInEveryRun) {
  constexpr int kRanks = 5;
  for (const char* algorithm : {"auto", "one-shot", "radix", "ring"}) {
    std::vector<std::vector<float>> first_results;
    for (int run = 0; run < (full_run() ? 20 : 3); ++run) {
      std::array<std::vector<std::vector<float>>, kRanks> results;
      run_job(ranks(kRanks, {{"SENNIT_ALGORITHM", algorithm}}), [&](Rank& me) {
        for (size_t count : {3, 1009, 100003}) {
          std::this_thread::sleep_for(std::chrono::microseconds(mix(run * kRanks + me.rank, count) % 3000));
          results[me.rank].push_back(all_reduced(me, count));
        }
      });
      if (run == 0) first_results = results[0];
      for (const auto& of_rank : results) ASSERT_TRUE(of_rank == first_results) << algorithm << ", run " << run;
    }
  }
}

void expect_rank_order(const Rank& me, size_t count) {
  std::vector<float> expected = sum_in_rank_order(me.size, count);
  EXPECT_TRUE(all_reduced(me, count) == expected) << "all-reduce of " << count;

  std::vector<float> input = rough_floats(me.rank, count);
  std::vector<float> output(count);
  must(sennit_reduce(me.group, input.data(), output.data(), count, SENNIT_FLOAT32, SENNIT_SUM, 1, 0, nullptr));
  EXPECT_TRUE(me.rank != 1 || output == expected) << "reduce of " << count;

  size_t share = count / me.size;
  must(sennit_reduce_scatter(me.group, input.data(), output.data(), share, SENNIT_FLOAT32, SENNIT_SUM, 0, nullptr));
  EXPECT_TRUE(std::equal(output.data(), output.data() + share, &expected[share * me.rank])) << "shares of " << share;
}

TEST_P(Repeatability, DeterministicAddsInRankOrderAtEverySize) {
  for (int size : {3, 8}) {
    run_job(ranks(size, {{"SENNIT_DETERMINISTIC", "1"}}), [](Rank& me) {
      size_t most = full_run() ? 3'000'000 : 200'000;
      for (size_t count = 1; count < most; count = count * 3 + 1) expect_rank_order(me, count);
    });
  }
}

TEST_P(Repeatability, HeldAndBlockSumsAddInRankOrderUnderAnyAlgorithm) {
  constexpr size_t kCount = 100003;
  run_job(ranks(5, {{"SENNIT_ALGORITHM", "ring"}}), [](Rank& me) {
    std::vector<float> expected = sum_in_rank_order(me.size, kCount);
    EXPECT_FALSE(all_reduced(me, kCount) == expected) << "the ring must differ, or this test shows nothing";
    for (uint64_t block_count : {0, 30011}) {
      std::vector<float> values = rough_floats(me.rank, kCount);
      sennit_held* held = nullptr;
      must(sennit_all_reduce_held(me.group, values.data(), values.data(), kCount, SENNIT_FLOAT32, SENNIT_SUM,
                                  block_count, 0, &held, nullptr));
      for (uint64_t left = sennit_held_blocks(held); left > 0; --left)
        must(sennit_held_release(held, left - 1, 0, nullptr));
      EXPECT_TRUE(values == expected) << "blocks of " << block_count;
    }
    std::vector<float> values = rough_floats(me.rank, kCount);
    sennit_request* request = nullptr;
    must(sennit_internal_sum_in_rank_order(me.group, values.data(), kCount, SENNIT_FLOAT32, 0, -1, nullptr, &request));
    must(sennit_wait(request));
    EXPECT_TRUE(values == expected);
  });
}

TEST(RepeatabilityAcrossHosts, DeterministicIgnoresThePlacement) {
  JobSpec spec{.size = 6, .settings = {{"SENNIT_DETERMINISTIC", "1"}}};
  for (int rank = 0; rank < spec.size; ++rank) spec.settings_of_rank[rank]["NCCL_HOSTID"] = rank % 2 == 0 ? "a" : "b";
  run_job(spec, [](Rank& me) {
    for (size_t count : {7, 4099, 200003}) expect_rank_order(me, count);
  });
}

// Rounding at each hop would leave 256, since bfloat16 cannot hold 257.
TEST_P(Repeatability, Bfloat16AccumulatesInFloat32) {
  auto bfloat16 = [](float value) { return static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16); };
  for (const char* deterministic : {"0", "1"}) {
    run_job(ranks(8, {{"SENNIT_DETERMINISTIC", deterministic}}), [&](Rank& me) {
      for (size_t count : {1, 1009, 32771, 500009}) {
        std::vector<uint16_t> values(count, bfloat16(me.rank == 0 ? 256 : 1));
        must(sennit_all_reduce(me.group, values.data(), values.data(), count, SENNIT_BFLOAT16, SENNIT_SUM, 0, nullptr));
        EXPECT_EQ(std::ranges::count(values, bfloat16(264)), count);
      }
    });
  }
}

}  // namespace
}  // namespace sennit::test
