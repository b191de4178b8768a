// SENNIT_WIRE=bf16 through the C API.
#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <span>

#include "collectives/c_api_internal.h"
#include "tests/collectives/job.h"
#include "tests/collectives/trial.h"
#include "tests/collectives/values.h"
#include "tests/support/effort.h"

namespace sennit::test {
namespace {

using Floats = std::vector<float>;

constexpr size_t kLeast = (1 << 20) / sizeof(float);

class Wire : public OverTransport {
 protected:
  static JobSpec narrow(int size, Variables settings = {}) {
    settings["SENNIT_WIRE"] = "bf16";
    return ranks(size, settings);
  }
};
INSTANTIATE_OVER_TRANSPORTS(Wire);

// To eight significant bits, by arithmetic and not by the kernels' method. For normal numbers.
float rounded(float value) {
  int exponent = 0;
  double fraction = std::frexp(double{value}, &exponent);
  return static_cast<float>(std::ldexp(std::nearbyint(fraction * 256), exponent - 8));
}

float value_at(int rank, size_t index) {
  uint64_t random = mix(rank, index);
  return static_cast<float>(static_cast<int32_t>(random)) / static_cast<float>(1 << (16 + (random >> 61)));
}

Floats values_of(int rank, size_t count) {
  Floats values(count);
  for (size_t i = 0; i < count; ++i) values[i] = value_at(rank, i);
  return values;
}

float factor_of(int rank) { return 0.3F + static_cast<float>(rank); }

enum class Sum { kPlain, kAverage, kPremultiplied };

Floats narrowed_sum(int size, size_t count, Sum kind = Sum::kPlain) {
  Floats sums(count);
  for (size_t i = 0; i < count; ++i) {
    for (int rank = 0; rank < size; ++rank) {
      sums[i] += rounded(value_at(rank, i) * (kind == Sum::kPremultiplied ? factor_of(rank) : 1));
    }
    sums[i] = rounded(sums[i] / static_cast<float>(kind == Sum::kAverage ? size : 1));
  }
  return sums;
}

Floats exact_sum(int size, size_t count) {
  Floats sums(count);
  for (size_t i = 0; i < count; ++i) {
    for (int rank = 0; rank < size; ++rank) sums[i] += value_at(rank, i);
  }
  return sums;
}

testing::AssertionResult same_bits(std::span<const float> found, std::span<const float> expected) {
  auto [left, right] =
      std::ranges::mismatch(found, expected, {}, std::bit_cast<uint32_t, float>, std::bit_cast<uint32_t, float>);
  if (left == found.end() && right == expected.end()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "element " << left - found.begin() << " of " << found.size() << " is " << *left
                                     << ", not " << *right;
}

sennit_op op_for(const Rank& me, Sum kind) {
  sennit_op op = kind == Sum::kAverage ? SENNIT_AVG : SENNIT_SUM;
  float factor = factor_of(me.rank);
  if (kind == Sum::kPremultiplied) must(sennit_op_create_premul_sum(me.group, &factor, SENNIT_FLOAT32, &op));
  return op;
}

Floats all_reduced(const Rank& me, Floats values, sennit_op op = SENNIT_SUM) {
  must(sennit_all_reduce(me.group, values.data(), values.data(), values.size(), SENNIT_FLOAT32, op, 0, nullptr));
  return values;
}

sennit_held* hold(const Rank& me, Floats& values, uint64_t block_count, sennit_op op = SENNIT_SUM) {
  sennit_held* held = nullptr;
  must(sennit_all_reduce_held(me.group, values.data(), values.data(), values.size(), SENNIT_FLOAT32, op, block_count, 0,
                              &held, nullptr));
  return held;
}

std::span<float> part_of(sennit_held* held, uint64_t block, Floats& values) {
  uint64_t offset = 0;
  uint64_t count = 0;
  must(sennit_held_part(held, block, &offset, &count));
  return std::span(values).subspan(offset, count);
}

void release_all(sennit_held* held) {
  std::vector<sennit_request*> requests(sennit_held_blocks(held));
  for (uint64_t block = 0; block < requests.size(); ++block)
    must(sennit_held_release(held, block, 0, &requests[block]));
  for (sennit_request* request : requests) must(sennit_wait(request));
}

TEST_P(Wire, ASumIsThatOfTheRoundedInputsInRankOrderRoundedOnce) {
  for (int size : full_run() ? std::vector{2, 3, 4, 5, 8, 11} : std::vector{2, 5}) {
    for (Sum kind : {Sum::kPlain, Sum::kAverage, Sum::kPremultiplied}) {
      const size_t count = (kind == Sum::kPlain ? 3 : 1) * kLeast + 7 * static_cast<size_t>(kind);
      const Floats expected = narrowed_sum(size, count, kind);
      run_job(narrow(size), [&](Rank& me) {
        sennit_op op = op_for(me, kind);
        const Floats input = values_of(me.rank, count);
        EXPECT_TRUE(same_bits(all_reduced(me, input, op), expected));

        Floats output(count);
        must(sennit_all_reduce(me.group, input.data(), output.data(), count, SENNIT_FLOAT32, op, 0, nullptr));
        EXPECT_TRUE(same_bits(output, expected));

        std::ranges::fill(output, 0);
        must(sennit_reduce(me.group, input.data(), output.data(), count, SENNIT_FLOAT32, op, 1, 0, nullptr));
        EXPECT_TRUE(same_bits(output, me.rank == 1 ? expected : Floats(count)));

        std::vector<uint64_t> shares(size, count / size / 2);
        shares.back() = count - (size - 1) * shares[0];
        output.resize(shares[me.rank]);
        must(sennit_reduce_scatter_v(me.group, input.data(), output.data(), shares.data(), SENNIT_FLOAT32, op, 0,
                                     nullptr));
        EXPECT_TRUE(same_bits(output, std::span(expected).subspan(me.rank * shares[0], output.size())));
        EXPECT_TRUE(same_bits(input, values_of(me.rank, count)));
      });
    }
  }
}

TEST_P(Wire, TheBitsDependOnNeitherAlgorithmNorCutsNorAlignment) {
  const Floats expected = narrowed_sum(3, kLeast + 1);
  for (const char* algorithm : {"one-shot", "direct", "ring"}) {
    run_job(narrow(3, {{"SENNIT_ALGORITHM", algorithm}, {"SENNIT_BLOCK_SIZE", "5001"}}), [&](Rank& me) {
      Floats values = values_of(me.rank, expected.size());
      const size_t bytes = values.size() * sizeof(float);
      std::vector<std::byte> memory(bytes + 3);
      std::byte* data = memory.data() + 1 + me.rank;
      std::memcpy(data, values.data(), bytes);
      must(sennit_all_reduce(me.group, data, data, values.size(), SENNIT_FLOAT32, SENNIT_SUM, 0, nullptr));
      std::memcpy(values.data(), data, bytes);
      EXPECT_TRUE(same_bits(values, expected)) << algorithm;
    });
  }
}

TEST_P(Wire, InSeveralLevelsAllRanksAgreeAndStayWithinTheBound) {
  constexpr int kRanks = 6;
  constexpr size_t kCount = kLeast + 13;
  const Floats exact = exact_sum(kRanks, kCount);
  for (const char* algorithm : {"auto", "two-level", "radix:2", "radix:3"}) {
    JobSpec spec = narrow(kRanks, {{"SENNIT_ALGORITHM", algorithm}});
    if (GetParam() == std::string_view("shm")) spec.settings.erase("SENNIT_TRANSPORT");
    for (int rank = 0; rank < kRanks; ++rank) spec.settings_of_rank[rank] = {{"NCCL_HOSTID", std::to_string(rank % 3)}};
    std::array<Floats, kRanks> results;
    run_job(spec, [&](Rank& me) { results[me.rank] = all_reduced(me, values_of(me.rank, kCount)); });
    for (const Floats& result : results) ASSERT_TRUE(same_bits(result, results[0])) << algorithm;
    for (size_t i = 0; i < kCount; ++i) {
      float magnitudes = 0;
      for (int rank = 0; rank < kRanks; ++rank) magnitudes += std::abs(value_at(rank, i));
      ASSERT_LE(std::abs(results[0][i] - exact[i]), 0.016 * magnitudes) << algorithm << ", element " << i;
      ASSERT_EQ(results[0][i], rounded(results[0][i])) << algorithm << ", element " << i;
    }
  }
}

TEST_P(Wire, NanAndInfinitySurviveAndNothingFiniteComesFromAnOverflow) {
  const auto nan_in_low_bits = std::bit_cast<float>(0x7f800001U);
  const auto nan_of_all_bits = std::bit_cast<float>(0xffffffffU);
  const auto nan = std::bit_cast<float>(0x7fff0000U);
  // Three terms and their sum.
  const std::vector<std::array<float, 4>> columns = {
      {nan_in_low_bits, 1, 1, nan},
      {1, nan_of_all_bits, 1, nan},
      {1, 1, INFINITY, INFINITY},
      {-INFINITY, 1, 1, -INFINITY},
      {INFINITY, -INFINITY, 1, nan},
      {FLT_MAX, 0, 0, INFINITY},
      {-0x1p127F, -0x1p127F, 0, -INFINITY},
      {0x1.fep127F, 0, 0, 0x1.fep127F},
      {256, 1, 1, 258},  // adding in bfloat16 would give 256
      {0x1p-133F, 0x1p-133F, 0x1p-149F, 0x1p-132F},
      {-0.0F, -0.0F, -0.0F, -0.0F},
  };
  auto row = [&](size_t which) {
    Floats values(kLeast);
    for (size_t i = 0; i < kLeast; ++i) values[i] = columns[i % columns.size()][which];
    return values;
  };
  run_job(narrow(3), [&](Rank& me) {
    EXPECT_TRUE(same_bits(all_reduced(me, row(me.rank)), row(3)));
    Floats values = row(me.rank);
    release_all(hold(me, values, 0));
    EXPECT_TRUE(same_bits(values, row(3)));
  });
}

TEST_P(Wire, SmallSumsAndSingleRanksStayExact) {
  run_job(narrow(2), [](Rank& me) {
    const Floats expected = exact_sum(2, kLeast - 1);
    Floats values = values_of(me.rank, expected.size());
    EXPECT_TRUE(same_bits(all_reduced(me, values), expected));
    release_all(hold(me, values, 0));
    EXPECT_TRUE(same_bits(values, expected));
  });
  run_job(narrow(1),
          [](Rank& me) { EXPECT_TRUE(same_bits(all_reduced(me, values_of(0, kLeast)), values_of(0, kLeast))); });
}

TEST_P(Wire, OtherReductionsTypesAndCollectivesKeepEveryBit) {
  run_job(narrow(2), [](Rank& me) {
    const Floats mine = values_of(me.rank, kLeast);
    const Floats theirs = values_of(1 - me.rank, kLeast);
    Floats expected(kLeast);
    std::ranges::transform(mine, theirs, expected.begin(), std::ranges::max);
    EXPECT_TRUE(same_bits(all_reduced(me, mine, SENNIT_MAX), expected));
    Floats values = mine;
    release_all(hold(me, values, 0, SENNIT_MAX));
    EXPECT_TRUE(same_bits(values, expected));
    std::ranges::transform(mine, theirs, expected.begin(), std::multiplies());
    EXPECT_TRUE(same_bits(all_reduced(me, mine, SENNIT_PROD), expected));

    for (DataType type : {DataType::kInt32, DataType::kFloat64}) run_case(me.group, {.count = kLeast, .type = type});

    Floats both(2 * kLeast);
    must(sennit_all_gather(me.group, mine.data(), both.data(), kLeast, SENNIT_FLOAT32, 0, nullptr));
    EXPECT_TRUE(same_bits(std::span(both).subspan((1 - me.rank) * kLeast, kLeast), theirs));
    must(sennit_broadcast(me.group, mine.data(), values.data(), kLeast, SENNIT_FLOAT32, 1, 0, nullptr));
    EXPECT_TRUE(same_bits(values, me.rank == 1 ? mine : theirs));
  });
}

TEST_P(Wire, AnOwnerReadsWhatAllWillGetHoweverSmallTheBlocks) {
  const Floats expected = narrowed_sum(3, 2 * kLeast + 5, Sum::kAverage);
  run_job(narrow(3), [&](Rank& me) {
    for (uint64_t block_count : {uint64_t{0}, uint64_t{9001}, expected.size() - 1}) {
      Floats values = values_of(me.rank, expected.size());
      sennit_held* held = hold(me, values, block_count, SENNIT_AVG);
      for (uint64_t block = 0; block < sennit_held_blocks(held); ++block) {
        std::span<float> part = part_of(held, block, values);
        EXPECT_TRUE(same_bits(part, std::span(expected).subspan(part.data() - values.data(), part.size())));
      }
      release_all(held);
      EXPECT_TRUE(same_bits(values, expected));
    }
  });
}

// Such as the updated parameters of a sharded optimizer. The changes are sparse, so messages go both ways.
TEST_P(Wire, WhatAnOwnerWritesArrivesUnrounded) {
  constexpr size_t kSpacing = 150001;
  Floats expected = narrowed_sum(3, 3 * kLeast);
  for (size_t i = 0; i < expected.size(); i += kSpacing) expected[i] = 0.1F;
  run_job(narrow(3), [&](Rank& me) {
    Floats values = values_of(me.rank, expected.size());
    sennit_held* held = hold(me, values, 0);
    for (float& value : part_of(held, 0, values)) {
      if ((&value - values.data()) % kSpacing == 0) value = 0.1F;
    }
    release_all(held);
    EXPECT_TRUE(same_bits(values, expected));
  });
}

TEST_P(Wire, APartOfALargerSumGoesByThatSumsSize) {
  run_job(narrow(2), [](Rank& me) {
    for (uint64_t sum_bytes : {(1 << 20) - 4, 1 << 20}) {
      for (bool is_held : {false, true}) {
        Floats values = values_of(me.rank, 33);
        sennit_held* held = nullptr;
        sennit_request* request = nullptr;
        must(sennit_internal_sum_in_rank_order(me.group, values.data(), values.size(), SENNIT_FLOAT32, sum_bytes, 0,
                                               is_held ? &held : nullptr, &request));
        must(sennit_wait(request));
        if (is_held) release_all(held);
        EXPECT_TRUE(same_bits(values, sum_bytes == 1 << 20 ? narrowed_sum(2, 33) : exact_sum(2, 33)));
      }
    }
  });
}

TEST_P(Wire, RanksOnEitherSideOfTheLeastSizeAreToldThatTheyDisagree) {
  run_job(narrow(2), [](Rank& me) {
    Floats values(me.rank == 0 ? kLeast : kLeast / 2);
    sennit_status status = sennit_all_reduce(me.group, values.data(), values.data(), values.size(), SENNIT_FLOAT32,
                                             SENNIT_SUM, 0, nullptr);
    EXPECT_TRUE(fails_with(status, SENNIT_MISMATCH, {"262144", "131072"}));
  });
}

}  // namespace
}  // namespace sennit::test
