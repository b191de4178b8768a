#include "plugin/tuner.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cfloat>
#include <random>

#include "tests/plugin/variables.h"

namespace sennit::plugin {
namespace {

using abi::Function;
using test::lookup_in;
using test::Variables;
using Costs = std::array<float, abi::kAlgorithms * size_t{abi::kProtocols}>;

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;

// Left to itself NCCL would take CollNetDirect, then CollNetChain, then Ring with LL128, then Tree with LL.
constexpr Costs kWithCollNet = {27, 40, 64, 37, 20, 92, -1, -1, 10, -1, -1, 14, -1, -1, -1, -1, -1, -1, -1, -1, -1};
constexpr Costs kWithoutCollNet = {27, 40, 64, 37, 20, 92, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
constexpr Choice kChain{abi::kCollNetChain, abi::kSimple};
constexpr Choice kDirect{abi::kCollNetDirect, abi::kSimple};
constexpr Choice kTreeLl{abi::kTree, abi::kLl};

Costs steered(Costs costs, Function function, size_t bytes, const Variables& variables = {}, size_t nodes = 4) {
  Tuner(nodes, lookup_in(variables)).steer(function, bytes, {costs.data(), abi::kAlgorithms, abi::kProtocols});
  return costs;
}

Choice cheapest(const Costs& costs) {
  auto cell = std::ranges::min_element(costs, {}, [](float cost) { return cost < 0 ? FLT_MAX : cost; }) - costs.begin();
  return {static_cast<abi::Algorithm>(cell / abi::kProtocols), static_cast<abi::Protocol>(cell % abi::kProtocols)};
}

TEST(Tuner, SendsAllButSmallAllReducesToTheChain) {
  EXPECT_EQ(cheapest(steered(kWithCollNet, Function::kAllReduce, 2 * kKiB - 1)), kTreeLl);
  EXPECT_EQ(cheapest(steered(kWithCollNet, Function::kAllReduce, 2 * kKiB)), kChain);
  EXPECT_EQ(cheapest(steered(kWithCollNet, Function::kAllReduce, size_t{1} << 40)), kChain);
}

TEST(Tuner, WithANarrowWireKeepsAllReducesUnderAMebibyteOffCollNet) {
  Variables narrow = {{"SENNIT_WIRE", " BF16"}};
  EXPECT_EQ(cheapest(steered(kWithCollNet, Function::kAllReduce, kMiB - 1, narrow)), kTreeLl);
  EXPECT_EQ(cheapest(steered(kWithCollNet, Function::kAllReduce, kMiB, narrow)), kChain);
  EXPECT_EQ(cheapest(steered(kWithCollNet, Function::kAllGather, kKiB, narrow)), kDirect);
  Tuner tuner(4, lookup_in(narrow));
  EXPECT_EQ(tuner.choose(Function::kAllReduce, kMiB - 1, true), (Choice{abi::kRing, abi::kSimple}));
  EXPECT_EQ(tuner.choose(Function::kAllReduce, kMiB, true), kChain);

  // Ranks that differ have no CollNet, and must then choose alike.
  EXPECT_EQ(steered(kWithoutCollNet, Function::kAllReduce, 4 * kKiB, narrow), kWithoutCollNet);

  narrow["NCCL_PROTO"] = "Simple";
  EXPECT_EQ(cheapest(steered(kWithCollNet, Function::kAllReduce, kMiB - 1, narrow)).algorithm, abi::kRing);
  EXPECT_EQ(steered(kWithCollNet, Function::kAllReduce, kMiB, narrow), kWithCollNet);
}

TEST(Tuner, SendsOnlySmallGathersAndScattersToDirect) {
  for (Function function : {Function::kAllGather, Function::kReduceScatter}) {
    EXPECT_EQ(cheapest(steered(kWithCollNet, function, 256 * kKiB)), kDirect);
    EXPECT_EQ(cheapest(steered(kWithCollNet, function, 256 * kKiB + 1)), kTreeLl);
  }
}

TEST(Tuner, AvoidsLl128OnlyWhereSennitIsSureToBeTheNet) {
  EXPECT_EQ(cheapest(steered(kWithoutCollNet, Function::kBroadcast, kMiB, {{"NCCL_NET", "sennit"}})), kTreeLl);
  EXPECT_EQ(steered(kWithoutCollNet, Function::kAllReduce, kMiB, {{"NCCL_NET_PLUGIN", "sennit"}}), kWithoutCollNet);
  EXPECT_EQ(steered(kWithoutCollNet, Function::kAllReduce, kMiB, {{"NCCL_NET", "sennit"}}, 1), kWithoutCollNet);
}

TEST(Tuner, YieldsToTheUserAndToOtherNets) {
  for (const Variables& variables : std::vector<Variables>{
           {{"NCCL_ALGO", "Ring"}},
           {{"NCCL_PROTO", "LL128"}},
           {{"NCCL_NET", "IB"}},
           {{"NCCL_TUNER_PLUGIN", "sennit"}},
           {{"NCCL_TUNER_PLUGIN", "sennit"}, {"NCCL_NET_PLUGIN", "ofi"}},
       }) {
    for (size_t bytes : {size_t{4}, kMiB}) {
      EXPECT_EQ(steered(kWithCollNet, Function::kAllReduce, bytes, variables), kWithCollNet);
      EXPECT_FALSE(Tuner(4, lookup_in(variables)).choose(Function::kAllReduce, bytes, true));
    }
  }
}

TEST(Tuner, SteersWhenNamedBesideTheNetOrWhenOnlyLl128IsRuledOut) {
  Variables both = {{"NCCL_TUNER_PLUGIN", "sennit"}, {"NCCL_NET_PLUGIN", "sennit"}};
  EXPECT_EQ(cheapest(steered(kWithCollNet, Function::kAllReduce, kMiB, both)), kChain);
  EXPECT_EQ(cheapest(steered(kWithCollNet, Function::kAllReduce, kMiB, {{"NCCL_PROTO", "^ll128"}})), kChain);
}

TEST(Tuner, KeepsEverySignAndLooksAtNothingButSigns) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    Costs costs{};
    Costs scaled{};
    for (size_t cell = 0; cell < costs.size(); ++cell) {
      costs[cell] = random() % 2 == 0 ? -1 : static_cast<float>(1 + random() % 1000);
      scaled[cell] = costs[cell] * static_cast<float>(1 + random() % 1024);
    }
    auto function = static_cast<Function>(random() % 10);
    size_t bytes = size_t{1} << random() % 34;
    Costs after = steered(costs, function, bytes);
    Costs scaled_after = steered(scaled, function, bytes);
    ASSERT_LE(std::ranges::count(after, 0), 1);
    for (size_t cell = 0; cell < costs.size(); ++cell) {
      ASSERT_TRUE(costs[cell] < 0 ? after[cell] == costs[cell] : after[cell] >= 0);
      ASSERT_EQ(scaled_after[cell], after[cell] == costs[cell] ? scaled[cell] : after[cell]);
    }
  }
}

TEST(Tuner, WithoutCostsNamesOnlyWhatMustExist) {
  Tuner tuner(4, lookup_in({}));
  EXPECT_EQ(tuner.choose(Function::kAllReduce, kMiB, true), kChain);
  EXPECT_EQ(tuner.choose(Function::kAllReduce, 4, true), kTreeLl);
  EXPECT_EQ(tuner.choose(Function::kAllGather, 64 * kMiB, true), (Choice{abi::kRing, abi::kSimple}));
  EXPECT_FALSE(tuner.choose(Function::kAllGather, 32 * kKiB, true));
  EXPECT_FALSE(tuner.choose(Function::kAllReduce, kMiB, false));
  EXPECT_FALSE(tuner.choose(Function::kBroadcast, kMiB, true));
}

TEST(Tuner, WidensTheChainsWindowAndTrimsItsPadding) {
  Tuner tuner(4, lookup_in({}));
  EXPECT_EQ(tuner.chunk_bytes(25 * kMiB, abi::kCollNetChain, 2), kMiB);
  EXPECT_EQ(tuner.chunk_bytes(4 * kMiB, abi::kCollNetChain, 2), 256 * kKiB);
  EXPECT_EQ(tuner.chunk_bytes(16 * kKiB, abi::kCollNetChain, 1), 16 * kKiB);
  EXPECT_EQ(tuner.chunk_bytes(0, abi::kCollNetChain, 64), 4 * kKiB);
  EXPECT_EQ(tuner.chunk_bytes(SIZE_MAX, abi::kCollNetChain, 1), kMiB);
  EXPECT_FALSE(tuner.chunk_bytes(kMiB, abi::kCollNetChain, 0));
  EXPECT_FALSE(tuner.chunk_bytes(kMiB, abi::kRing, 2));
  EXPECT_FALSE(Tuner(4, lookup_in({{"NCCL_NET", "IB"}})).chunk_bytes(kMiB, abi::kCollNetChain, 2));
}

}  // namespace
}  // namespace sennit::plugin
