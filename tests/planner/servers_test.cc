// How calls are divided between reduction servers and the workers.
#include <gtest/gtest.h>

#include <random>

#include "collectives/servers/messages.h"
#include "tests/planner/clusters.h"
#include "tests/support/effort.h"

namespace sennit::test {
namespace {

constexpr uint64_t kLarge = 4 << 20;  // elements

Cluster with_servers(Cluster cluster, const std::vector<int>& speeds) {
  for (int speed : speeds) cluster.servers.push_back({1000 + cluster.servers.size(), speed});
  prepare(cluster);
  return cluster;
}

Cluster with_equal_servers(int hosts, size_t servers) {
  return with_servers(hosts_of(hosts, 1), std::vector(servers, 10000));
}

bool is_served(const Cluster& cluster, const Shape& shape, bool rank_order = false) {
  return plan_call(cluster, shape, rank_order).algorithm == Algorithm::kServed;
}

// What leaves each host, and after the hosts each server, over the size of the call.
std::vector<double> loads_of(const Cluster& cluster, const ServerSet& lost = {}) {
  Shape shape = shape_of(Collective::kAllReduce, kLarge);
  Plan plan = plan_call(cluster, shape, false, lost);
  const Layout& layout = cluster.layout;
  std::vector<double> loads(layout.hosts + cluster.servers.size());
  Schedule schedule;
  for (int rank = 0; rank < cluster.size(); ++rank) {
    for (uint32_t block = 0; block < plan.blocks; ++block) {
      build_schedule(cluster, shape, plan, rank, block, schedule);
      for (const Step& step : schedule.steps) {
        bool with_server = step.peer >= cluster.size();
        double share = static_cast<double>(step.bytes) / (kLarge * sizeof(float));
        if (step.action == Action::kReceive && with_server) loads[layout.hosts + step.peer - cluster.size()] += share;
        if (step.action != Action::kSend) continue;
        if (with_server || layout.host_of[step.peer] != layout.host_of[rank]) loads[layout.host_of[rank]] += share;
      }
    }
  }
  return loads;
}

void expect_loads(const std::vector<double>& loads, size_t hosts, double of_host, std::vector<double> of_servers) {
  of_servers.insert(of_servers.begin(), hosts, of_host);
  ASSERT_EQ(loads.size(), of_servers.size());
  for (size_t i = 0; i < loads.size(); ++i) EXPECT_NEAR(loads[i], of_servers[i], 0.015) << "link " << i;
}

TEST(Servers, AsManyAsWorkersLeaveEachLinkTheDataOnce) {
  expect_loads(loads_of(with_equal_servers(4, 4)), 4, 1, std::vector(4, 1.0));
  expect_loads(loads_of(with_equal_servers(8, 8)), 8, 1, std::vector(8, 1.0));
  expect_loads(loads_of(with_equal_servers(4, 8)), 4, 1, std::vector(8, 0.5));
  expect_loads(loads_of(with_servers(hosts_of(4, 8), {20000, 20000})), 4, 1, {2, 2});
}

TEST(Servers, FewerOrSlowerOnesGetWhatKeepsAllLinksEquallyBusy) {
  expect_loads(loads_of(with_equal_servers(4, 2)), 4, 1.2, {1.2, 1.2});
  expect_loads(loads_of(with_servers(hosts_of(4, 1), {15000, 0, 1000})), 4, 1.132, {1.698, 1.132, 0.113});
  expect_loads(loads_of(with_equal_servers(4, 4), ServerSet(0b0110)), 4, 1.2, {1.2, 0, 0, 1.2});
}

TEST(Servers, ThoseOnOneHostShareItsLinkAndOneBesideAWorkerAddsNothing) {
  Cluster cluster = with_equal_servers(4, 4);
  cluster.servers[0].host_id = cluster.members[1].host_id;
  cluster.servers[1].host_id = cluster.servers[2].host_id;
  prepare(cluster);
  expect_loads(loads_of(cluster), 4, 1.2, {0, 0.6, 0.6, 1.2});
}

TEST(Servers, WhereTheyDoNotHelpCallsGoTheUsualWay) {
  const Shape large = shape_of(Collective::kAllReduce, kLarge);
  Cluster cluster = with_equal_servers(4, 4);
  EXPECT_TRUE(is_served(cluster, large, true));
  EXPECT_FALSE(is_served(cluster, shape_of(Collective::kAllReduce, 32 << 10)));
  EXPECT_FALSE(is_served(cluster, shape_of(Collective::kReduceScatter, kLarge)));
  EXPECT_FALSE(is_served(with_equal_servers(2, 4), large));
  EXPECT_FALSE(is_served(with_servers(hosts_of(1, 8), {10000}), large));
  EXPECT_FALSE(is_served(with_servers(hosts_of(4, 1), {100}), large));
  EXPECT_FALSE(is_served(with_servers(hosts_of(4, 2), {40000}), large, true));
  EXPECT_EQ(plan_call(cluster, large, false, ServerSet(0b1111)).algorithm, Algorithm::kDirect);

  Shape chunk = shape_of(Collective::kAllReduce, 32 << 10);
  chunk.sum_bytes = 1 << 20;
  EXPECT_TRUE(is_served(cluster, chunk));
  Shape on_device = large;
  on_device.on_device = true;
  EXPECT_FALSE(is_served(cluster, on_device));
  cluster.algorithm = AlgorithmChoice::kRing;
  EXPECT_FALSE(is_served(cluster, large));
}

TEST(Servers, NoPartIsMoreThanAServerTakesAndNoBlockMoreThanAWorker) {
  std::mt19937_64 random(1);
  Schedule schedule;
  for (int trial = 0; trial < (full_run() ? 5000 : 300); ++trial) {
    SCOPED_TRACE(trial);
    int hosts = 2 + static_cast<int>(random() % (1U << random() % 10));
    std::vector<int> speeds(1 + random() % (1U << random() % 9));
    for (int& speed : speeds) speed = 1 << random() % 22;
    Cluster cluster = hosts_of(hosts, 1 + static_cast<int>(random() % 4));
    cluster.algorithm = AlgorithmChoice::kServers;
    cluster = with_servers(cluster, speeds);
    Shape shape = shape_of(Collective::kAllReduce, 1 + random() % (uint64_t{1} << random() % 34),
                           static_cast<DataType>(random() % kDataTypes));
    shape.in_place = random() % 2 == 0;
    Plan plan = plan_call(cluster, shape);
    ASSERT_EQ(plan.algorithm, Algorithm::kServed);
    for (uint32_t block : {0U, plan.blocks - 1}) {
      build_schedule(cluster, shape, plan, 0, block, schedule);
      ASSERT_LE(schedule.scratch_bytes, 5U << 20);
      for (const Step& step : schedule.steps) {
        if (step.peer < cluster.size()) continue;
        ASSERT_TRUE(step.bytes > 0 && step.bytes % size_of(shape.type) == 0);
        ASSERT_LE(step.bytes, servers::kMostPartBytes);
        ASSERT_LE(server_scratch(hosts, step.bytes), servers::kMostScratchPerPart);
      }
    }
  }
}

}  // namespace
}  // namespace sennit::test
