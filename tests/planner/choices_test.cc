// What the cost model must choose however it is tuned.
#include <gtest/gtest.h>

#include <set>

#include "collectives/algorithms/tuning.h"
#include "tests/planner/clusters.h"

namespace sennit::test {
namespace {

using algorithms::keeps_rank_order;
using algorithms::kKiB;
using algorithms::kMiB;
using enum Algorithm;

Shape all_reduce_of(uint64_t bytes, DataType type = DataType::kFloat32) {
  return shape_of(Collective::kAllReduce, bytes / size_of(type), type);
}

Algorithm chosen(const Cluster& cluster, const Shape& shape) { return plan_call(cluster, shape).algorithm; }

Cluster on_two_cores(Cluster cluster) {
  for (Member& member : cluster.members) {
    member.kernel_id = 0;
    member.kernel_cores = 2;
  }
  prepare(cluster);
  return cluster;
}

Schedule first_block(const Cluster& cluster, const Shape& shape, int rank, bool rank_order = false) {
  Schedule schedule;
  build_schedule(cluster, shape, plan_call(cluster, shape, rank_order), rank, 0, schedule);
  return schedule;
}

TEST(Choices, TinyCallsOnFewRanksTakeOneRound) {
  for (const Cluster& cluster : {hosts_of(1, 2), hosts_of(2, 1), hosts_of(8, 1)}) {
    EXPECT_EQ(chosen(cluster, all_reduce_of(8)), kOneShot);
  }
}

TEST(Choices, CrowdedTcpRanksSendTheFewestMessages) {
  Plan plan = plan_call(on_two_cores(cluster_of(
                            8, [](int) { return 0; }, Member{})),
                        all_reduce_of(8));
  EXPECT_EQ(describe(plan), "direct, 1 block of 8 bytes");
}

TEST(Choices, MediumCallsOnEightHostsTakeAtMostTwoRounds) {
  for (int speed : {0, 1000, 10000, 100000, 400000}) {
    Cluster cluster = cluster_of(8, [](int rank) { return rank; }, {0, 0, 64, speed, true, false});
    for (const Cluster& variant : {cluster, on_two_cores(cluster)}) {
      Plan plan = plan_call(variant, all_reduce_of(64 * kKiB));
      EXPECT_TRUE(keeps_rank_order(plan.algorithm) && plan.blocks == 1) << describe(plan);
    }
  }
}

TEST(Choices, LargeCallsUseEveryLinkEqually) {
  for (const Cluster& cluster : {hosts_of(1, 8), hosts_of(4, 1), on_two_cores(hosts_of(4, 1)), hosts_of(13, 1)}) {
    Plan plan = plan_call(cluster, all_reduce_of(16 * kMiB));
    EXPECT_EQ(plan.algorithm, kDirect);
    EXPECT_EQ(plan.owners, cluster.size());
  }
}

TEST(Choices, RanksThatShareNicsReduceWithinTheirHostFirst) {
  EXPECT_EQ(chosen(hosts_of(8, 8), all_reduce_of(64 * kMiB)), kTwoLevel);
  EXPECT_EQ(chosen(cluster_of(64, [](int rank) { return rank % 8; }), all_reduce_of(64 * kMiB)), kTwoLevel);
  EXPECT_EQ(chosen(hosts_of(8, 8), shape_of(Collective::kAllGather, 16 * kMiB)), kRing);
}

TEST(Choices, ManyHostsTalkToFewPeers) {
  for (Collective collective :
       {Collective::kAllReduce, Collective::kBroadcast, Collective::kAllGather, Collective::kBarrier}) {
    std::set<int> peers;
    Schedule schedule = first_block(hosts_of(1024, 1), shape_of(collective, 2), 0);
    for (const Step& step : schedule.steps) peers.insert(step.peer);
    EXPECT_LT(peers.size(), 128) << name_of(collective);
  }
}

TEST(Choices, LargeRootedCallsSpareTheRoot) {
  for (Collective collective : {Collective::kBroadcast, Collective::kReduce}) {
    EXPECT_EQ(chosen(hosts_of(8, 1), shape_of(collective, 2)), kDirect);
    EXPECT_EQ(chosen(hosts_of(8, 1), shape_of(collective, 4 * kMiB)), kSplit);
    EXPECT_EQ(chosen(hosts_of(2, 1), shape_of(collective, 4 * kMiB)), kDirect);
  }
}

TEST(Choices, SmallFloatsLeanToRankOrder) {
  int only_small = 0;
  for (int ranks = 3; ranks <= 40; ++ranks) {
    for (uint64_t bytes = 8; bytes <= kMiB; bytes *= 2) {
      bool wide = keeps_rank_order(chosen(hosts_of(1, ranks), all_reduce_of(bytes)));
      bool small = keeps_rank_order(chosen(hosts_of(1, ranks), all_reduce_of(bytes, DataType::kBfloat16)));
      only_small += static_cast<int>(small) - static_cast<int>(wide);
    }
  }
  EXPECT_GT(only_small, 0);
}

TEST(Choices, RankOrderOverridesTheModelAndTheSetting) {
  for (AlgorithmChoice choice : {AlgorithmChoice::kAuto, AlgorithmChoice::kRing, AlgorithmChoice::kRadix}) {
    Cluster cluster = hosts_of(32, 8);
    cluster.algorithm = choice;
    Cluster deterministic = cluster;
    deterministic.deterministic = true;
    for (Collective collective : {Collective::kAllReduce, Collective::kReduceScatter, Collective::kReduce}) {
      for (uint64_t count = 1; count <= 64 * kMiB; count *= 8) {
        Shape shape = shape_of(collective, count, DataType::kFloat16);
        EXPECT_TRUE(keeps_rank_order(plan_call(cluster, shape, true).algorithm));
        EXPECT_TRUE(keeps_rank_order(chosen(deterministic, shape)));
        shape.op = ReduceOp::kAvg;
        EXPECT_TRUE(keeps_rank_order(chosen(cluster, shape)));
      }
    }
  }
}

TEST(Choices, AnAllGatherInRankOrderNeedsOnlyItsOutput) {
  Cluster cluster = hosts_of(32, 8);
  cluster.algorithm = AlgorithmChoice::kRadix;
  Shape shape = shape_of(Collective::kAllGather, kMiB);
  shape.in_place = true;
  Schedule schedule = first_block(cluster, shape, 3, true);
  EXPECT_EQ(schedule.scratch_bytes, 0);
  EXPECT_EQ(schedule.steps.size(), 2 * 255);
  for (const Step& step : schedule.steps) EXPECT_EQ(step.place.space, Space::kOutput);
}

TEST(Choices, TheSettingIsFollowedWhereTheCollectiveHasThatAlgorithm) {
  Cluster cluster = hosts_of(4, 4);
  cluster.radix = 3;
  cluster.block_size = 4 * kKiB;
  auto described = [&](AlgorithmChoice choice, const Shape& shape) {
    cluster.algorithm = choice;
    return describe(plan_call(cluster, shape));
  };
  Shape shape = all_reduce_of(kMiB);
  EXPECT_EQ(described(AlgorithmChoice::kOneShot, shape), "one-shot, 256 blocks of 4096 bytes");
  EXPECT_EQ(described(AlgorithmChoice::kDirect, shape), "direct over 16 owners, 16 blocks of 65536 bytes");
  EXPECT_EQ(described(AlgorithmChoice::kRing, shape), "ring over 16 owners, 16 blocks of 65536 bytes");
  EXPECT_TRUE(described(AlgorithmChoice::kRadix, shape).starts_with("radix:3"));
  EXPECT_TRUE(described(AlgorithmChoice::kTwoLevel, shape).starts_with("two-level"));
  shape.collective = Collective::kAllGather;
  EXPECT_EQ(described(AlgorithmChoice::kTwoLevel, shape), described(AlgorithmChoice::kAuto, shape));
}

TEST(Choices, OnlyLargeCallsEchoAndAllGrantSpaceAtOnce) {
  Cluster cluster = hosts_of(1, 4);
  cluster.algorithm = AlgorithmChoice::kDirect;
  for (uint64_t bytes : {algorithms::kStreamingBytes / 2, algorithms::kStreamingBytes}) {
    bool large = bytes == algorithms::kStreamingBytes;
    Shape shape = all_reduce_of(bytes);
    shape.in_place = true;
    EXPECT_EQ(plan_call(cluster, shape).streaming, large);
    int reductions = 0;
    for (const Step& step : first_block(cluster, shape, 0).steps) {
      if (step.action == Action::kReceive) {
        EXPECT_EQ(step.waits_for, 0);
        EXPECT_EQ(step.final, step.place.space == Space::kOutput);
      } else if (step.action == Action::kReduce) {
        EXPECT_EQ(step.echoes, large);
        EXPECT_EQ(step.final, large);
        ++reductions;
      }
    }
    EXPECT_EQ(reductions, 1);
  }
}

}  // namespace
}  // namespace sennit::test
