#include "kernels/kernels.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <fstream>
#include <string>
#include <tuple>

#include "base/error.h"
#include "kernels/element.h"
#include "tests/kernels/checks.h"
#include "tests/kernels/reference.h"

namespace sennit::kernels::test {
namespace {

class Paths : public testing::TestWithParam<std::tuple<const char*, Check>> {};

TEST_P(Paths, Pass) {
  const auto& [name, check] = GetParam();
  for (const Path* path : available_paths()) {
    if (path->name == name) return check.run(*path);
  }
  GTEST_SKIP() << "this processor cannot run the " << name << " path";
}

INSTANTIATE_TEST_SUITE_P(Kernels, Paths,
                         testing::Combine(testing::Values("avx512", "avx2", "portable"),
                                          testing::ValuesIn(path_checks().begin(), path_checks().end())),
                         [](const auto& test) {
                           return std::string(std::get<0>(test.param)) + "_" + std::get<1>(test.param).name;
                         });

TEST(Kernels, ChooseTheWidestPathThatLinuxReports) {
  std::ifstream cpuinfo("/proc/cpuinfo");
  if (!cpuinfo) GTEST_SKIP() << "/proc/cpuinfo cannot be read";
  std::string flags;
  while (std::getline(cpuinfo, flags) && !flags.starts_with("flags")) {
  }
  const auto has = [&](const std::string& flag) { return (flags + " ").find(" " + flag + " ") != std::string::npos; };
  const bool avx512 = has("avx512f") && has("avx512bw") && has("avx512dq") && has("avx512vl");
  EXPECT_EQ(instruction_set(), avx512 ? "avx512" : has("avx2") && has("f16c") ? "avx2" : "portable");
}

TEST(Kernels, PublicCallsWork) {
  using Floats = std::array<float, 2>;
  const Floats first = {1, 2};
  const Floats second = {10, 20};
  const std::array<const void*, 2> inputs = {first.data(), second.data()};
  Floats sum{};
  Floats echo{};
  reduce({.divisor = 0}, inputs, 2, sum.data(), echo.data());
  EXPECT_EQ(sum, (Floats{11, 22}));
  EXPECT_EQ(echo, sum);
  scale(DataType::kFloat32, sum.data(), &first[1], 2, sum.data());
  copy(echo.data(), sum.data(), sizeof sum, Store::kStreaming);
  EXPECT_EQ(echo, (Floats{22, 44}));
}

TEST(Kernels, EmptyRangesMayBeNull) {
  const std::array<const void*, 1> inputs = {nullptr};
  EXPECT_NO_THROW(reduce({}, inputs, 0, nullptr));
  EXPECT_NO_THROW(scale(DataType::kFloat32, nullptr, nullptr, 0, nullptr));
  EXPECT_NO_THROW(copy(nullptr, nullptr, 0, Store::kStreaming));
}

TEST(Kernels, RejectBadArguments) {
  int32_t value = 1;
  const std::array<const void*, 1> inputs = {&value};
  EXPECT_THROW(reduce({}, {}, 1, &value), Error);
  EXPECT_THROW(reduce({.type = static_cast<DataType>(kDataTypes)}, inputs, 1, &value), Error);
  EXPECT_THROW(reduce({DataType::kInt32, static_cast<ReduceOp>(kReduceOpsWithBitwise)}, inputs, 1, &value), Error);
  EXPECT_THROW(reduce({DataType::kFloat32, ReduceOp::kXor}, inputs, 1, &value), Error);
  EXPECT_THROW(reduce({.type = DataType::kInt32, .op = ReduceOp::kAvg, .divisor = 0}, inputs, 1, &value), Error);
  EXPECT_THROW(sum_narrowed({}, {}, 1, &value), Error);
  EXPECT_THROW(sum_narrowed({.wide_input = 1}, inputs, 1, &value), Error);
  EXPECT_THROW(sum_narrowed({.divisor = 0}, inputs, 1, &value), Error);
  EXPECT_THROW(scale(static_cast<DataType>(kDataTypes), &value, &value, 1, &value), Error);
}

// Widens every code, and narrows its value, the tie with the next code, and the floats on either side of each.
template <class Format>
void check_scalar_conversions(DataType type) {
  const uint32_t codes = 1U << (8 * size_of(type));
  for (uint32_t code = 0; code < codes; ++code) {
    const double value = reference::decode(type, code);
    const auto widened = Format::template widen<float>(code);
    ASSERT_EQ(canonical_bits<uint32_t>(widened), reference::encode(DataType::kFloat32, value)) << code;
    const double next = reference::decode(type, (code + 1) % codes);
    const double step = std::isfinite(next) ? next - value : value - reference::decode(type, code - 1);
    for (const float centre : {widened, static_cast<float>(value + step / 2)}) {
      for (const float near : {std::nextafter(centre, -INFINITY), centre, std::nextafter(centre, INFINITY)}) {
        ASSERT_EQ(Format::template narrow<uint32_t>(near), reference::encode(type, near)) << near;
      }
    }
  }
}

TEST(ScalarConversions, Float16) { check_scalar_conversions<Float16>(DataType::kFloat16); }
TEST(ScalarConversions, Bfloat16) { check_scalar_conversions<Bfloat16>(DataType::kBfloat16); }
TEST(ScalarConversions, Float8E4M3) { check_scalar_conversions<Float8E4M3>(DataType::kFloat8E4M3); }
TEST(ScalarConversions, Float8E5M2) { check_scalar_conversions<Float8E5M2>(DataType::kFloat8E5M2); }

}  // namespace
}  // namespace sennit::kernels::test
