// Which calls SENNIT_WIRE=bf16 narrows, and what it saves. schedules_test.cc proves the schedules themselves.
#include <gtest/gtest.h>

#include "collectives/algorithms/tuning.h"
#include "tests/planner/clusters.h"
#include "tests/planner/model.h"

namespace sennit::test {
namespace {

using algorithms::kMiB;
using enum Collective;

constexpr uint64_t kLeast = kMiB / sizeof(float);

Cluster narrow(Cluster cluster) {
  cluster.wire = Wire::kBfloat16;
  return cluster;
}

Coding coding_of(const Shape& shape, int ranks = 4) { return plan_call(narrow(hosts_of(ranks, 1)), shape).coding; }

uint64_t sent_between_hosts(const Cluster& cluster, const Shape& shape) {
  Plan plan = plan_call(cluster, shape);
  Schedule schedule;
  uint64_t bytes = 0;
  for (int rank = 0; rank < cluster.size(); ++rank) {
    for (uint32_t block = 0; block < plan.blocks; ++block) {
      build_schedule(cluster, shape, plan, rank, block, schedule);
      for (const Step& step : schedule.steps) {
        bool leaves = step.action == Action::kSend && cluster.layout.host_of[step.peer] != cluster.layout.host_of[rank];
        if (leaves) bytes += step.bytes;
      }
    }
  }
  return bytes;
}

TEST(Wire, NarrowsSumsFromOneMebibyteOfInput) {
  for (Collective collective : {kAllReduce, kReduce, kReduceScatter}) {
    uint64_t least = collective == kReduceScatter ? kLeast / 4 : kLeast;
    EXPECT_EQ(coding_of(shape_of(collective, least)), Coding::kNarrowed);
    EXPECT_EQ(coding_of(shape_of(collective, least - 1)), Coding::kPlain);
    EXPECT_EQ(plan_call(hosts_of(4, 1), shape_of(collective, least)).coding, Coding::kPlain);
  }
}

TEST(Wire, LeavesAllElseAlone) {
  for (Collective collective : {kAllGather, kBroadcast, kGather, kScatter, kAllToAll}) {
    EXPECT_EQ(coding_of(shape_of(collective, 8 * kLeast)), Coding::kPlain);
  }
  for (int type = 0; type < kDataTypes; ++type) {
    for (int op = 0; op < kReduceOps; ++op) {
      Shape shape = shape_of(kAllReduce, 8 * kLeast, static_cast<DataType>(type));
      shape.op = static_cast<ReduceOp>(op);
      bool is_float_sum = shape.type == DataType::kFloat32 && (op == 0 || shape.op == ReduceOp::kAvg);
      EXPECT_EQ(coding_of(shape), is_float_sum ? Coding::kNarrowed : Coding::kPlain);
    }
  }
  Shape on_device = shape_of(kAllReduce, 8 * kLeast);
  on_device.on_device = true;
  EXPECT_EQ(coding_of(on_device), Coding::kPlain);
  EXPECT_EQ(coding_of(shape_of(kAllReduce, 8 * kLeast), 1), Coding::kPlain);
}

TEST(Wire, APartGoesByTheSizeOfItsSum) {
  for (auto [collective, coding] : {std::pair{kAllReduce, Coding::kNarrowed}, {kAllGather, Coding::kPacked}}) {
    Shape part = shape_of(collective, 16);
    part.sum_bytes = kMiB;
    EXPECT_EQ(coding_of(part), coding);
    part.count = 2 * kLeast;
    part.sum_bytes = kMiB - 4;
    EXPECT_EQ(coding_of(part), Coding::kPlain);
  }
}

TEST(Wire, HalvesTheBytesBetweenHosts) {
  for (auto [hosts, per_host] : {std::pair{2, 1}, {4, 1}, {32, 1}, {2, 2}, {8, 8}, {64, 1}}) {
    Cluster cluster = hosts_of(hosts, per_host);
    Shape shape = shape_of(kAllReduce, 16 * kLeast);
    EXPECT_EQ(2 * sent_between_hosts(narrow(cluster), shape), sent_between_hosts(cluster, shape)) << hosts;
  }
}

TEST(Wire, AChunkOfALargeSumSendsNoMoreThanItsShare) {
  for (int hosts : {2, 3, 4, 8, 16, 64}) {
    for (uint64_t count : {kLeast / 32, kLeast / 4}) {
      Shape chunk = shape_of(kAllReduce, count);
      chunk.sum_bytes = kMiB;
      EXPECT_EQ(sent_between_hosts(narrow(hosts_of(hosts, 1)), chunk), 2 * (hosts - 1) * count * 2) << hosts;
    }
  }
}

TEST(Wire, ASumStaysExactWhereOnlyALongRingSendsLittle) {
  Cluster cluster = narrow(hosts_of(8, 8));
  Plan plan = plan_call(cluster, shape_of(kReduceScatter, 4 * kLeast));
  EXPECT_EQ(std::pair(plan.algorithm, plan.coding), std::pair(Algorithm::kRing, Coding::kPlain));
  EXPECT_EQ(plan_call(cluster, shape_of(kReduceScatter, 4 * kLeast), true).coding, Coding::kNarrowed);
}

TEST(Wire, NoSettingMakesASumRoundMoreOftenThanTheBoundAllows) {
  using enum AlgorithmChoice;
  std::mt19937 random(1);
  int narrowed = 0;
  for (auto [hosts, per_host] : {std::pair{1, 8}, {32, 1}, {2, 2}, {9, 2}, {40, 1}}) {
    Cluster cluster = narrow(hosts_of(hosts, per_host));
    int most = cluster.size() <= 32 && (hosts == 1 || per_host == 1) ? 1 : 3;
    for (AlgorithmChoice choice : {kAuto, kOneShot, kDirect, kRadix, kRing, kTwoLevel}) {
      for (Collective collective : {kAllReduce, kReduceScatter, kReduce}) {
        cluster.algorithm = choice;
        Shape shape = shape_of(collective, 3);
        shape.sum_bytes = kMiB;
        Plan plan = plan_call(cluster, shape);
        if (plan.coding != Coding::kNarrowed) continue;
        ++narrowed;
        CallModel call(cluster, std::vector(cluster.size(), shape), std::vector(cluster.size(), plan));
        EXPECT_LE(check_results(call, 1, false, random), most) << cluster.size() << " ranks: " << describe(plan);
      }
    }
  }
  EXPECT_GT(narrowed, 60);
}

}  // namespace
}  // namespace sennit::test
