// Calls too large to run on symbols.
#include <gtest/gtest.h>

#include <limits>

#include "base/error.h"
#include "collectives/algorithms/tuning.h"
#include "tests/planner/clusters.h"
#include "tests/planner/model.h"

namespace sennit::test {
namespace {

using algorithms::kMiB;
using enum Collective;

void expect_bounded(const Cluster& cluster, const Shape& shape, const Plan& plan) {
  SCOPED_TRACE(text("{} on {} ranks: {}", name_of(shape.collective), cluster.size(), describe(plan)));
  Schedule schedule;
  for (int rank : {0, 1, cluster.size() / 2, cluster.size() - 1}) {
    build_schedule(cluster, shape, plan, rank, 0, schedule);
    EXPECT_LE(schedule.scratch_bytes, 4 * kMiB + kMiB / 4);
    EXPECT_LE(schedule.scratch_bytes * (plan.window_bytes / plan.block_bytes), 34 * kMiB);
    uint64_t largest = 0;
    for (const Step& step : schedule.steps) largest = std::max(largest, step.action == Action::kSend ? step.bytes : 0);
    EXPECT_LE(largest,
              cluster.block_size != 0 ? cluster.block_size : algorithms::slowest_link(cluster.layout).message_bytes);
    // A radix level's sends wait for all earlier receives; nothing waits pairwise over all ranks.
    EXPECT_LE(schedule.successors.size(), 64 * schedule.steps.size());
  }
}

TEST(Limits, ScratchAndMessagesAreBoundedForEveryPlan) {
  for (auto [hosts, per_host] : {std::pair{1, 2}, {3, 1}, {1, 7}, {5, 3}, {67, 1}, {4099, 1}, {300, 8}}) {
    Cluster cluster = hosts_of(hosts, per_host);
    for (uint64_t block_size : {uint64_t{0}, 16 * kMiB}) {
      cluster.block_size = block_size;
      for (Collective collective :
           {kAllReduce, kReduceScatter, kAllGather, kBroadcast, kReduce, kGather, kScatter, kAllToAll}) {
        Shape shape = shape_of(collective, 1024 * kMiB);
        shape.premultiplied = reduces(collective);
        shape.in_place = true;
        for (const Plan& plan : all_plans(cluster, shape)) expect_bounded(cluster, shape, plan);
        if (!std::exchange(shape.premultiplied, false)) continue;
        for (const Plan& plan : all_plans(cluster, shape, true)) expect_bounded(cluster, shape, plan);
      }
    }
  }
}

TEST(Limits, OffsetsHave64Bits) {
  Cluster cluster = hosts_of(4, 1);
  Shape shape = shape_of(kAllReduce, (uint64_t{1} << 36) + 1);
  Plan plan = plan_call(cluster, shape);
  Schedule schedule;
  build_schedule(cluster, shape, plan, 0, plan.blocks - 1, schedule);
  uint64_t end = 0;
  for (const Step& step : schedule.steps) {
    if (step.place.space == Space::kOutput) end = std::max(end, step.place.offset + step.bytes);
  }
  EXPECT_EQ(end, shape.count * sizeof(float));
}

TEST(Limits, ImpossibleCallsAreRefused) {
  constexpr uint64_t kMost = std::numeric_limits<uint64_t>::max();
  Cluster cluster = hosts_of(1, 4);
  EXPECT_THROW(plan_call(cluster, shape_of(kAllReduce, kMost / 4 + 2)), Error);
  EXPECT_THROW(plan_call(cluster, shape_of(kAllGather, kMost / 16 + 2)), Error);
  EXPECT_THROW(plan_call(cluster, shape_of(kAllReduce, uint64_t{1} << 56)), Error);

  Shape uneven = shape_of(kReduceScatter, 0);
  uneven.shares = {1, 2, 3};
  EXPECT_THROW(plan_call(cluster, uneven), Error);
  uneven.shares.push_back(kMost - 5);
  EXPECT_THROW(plan_call(cluster, uneven), Error);

  Shape to_itself = shape_of(kAllToAll, 0);
  to_itself.exchanges = {{0, 1, 0, 2}, {}, {}, {}};
  Schedule schedule;
  EXPECT_THROW(build_schedule(cluster, to_itself, plan_call(cluster, to_itself), 0, 0, schedule), Error);
}

TEST(Limits, ARebuiltScheduleKeepsItsStorage) {
  Cluster cluster = hosts_of(3, 2);
  Shape shape = shape_of(kAllReduce, 64 * kMiB);
  for (const Plan& plan : all_plans(cluster, shape)) {
    Schedule schedule;
    build_schedule(cluster, shape, plan, 1, 0, schedule);
    auto storage = [&] {
      return std::tuple(schedule.steps.data(), schedule.sources.data(), schedule.successors.data());
    };
    auto before = storage();
    build_schedule(cluster, shape, plan, 1, 1, schedule);
    EXPECT_EQ(storage(), before) << describe(plan);
  }
}

}  // namespace
}  // namespace sennit::test
