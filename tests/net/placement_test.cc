// Placement as a pure function. tests/cli/test_topo_command.py goes from hwloc's XML to the same choices.
#include "net/topology/placement.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <random>

#include "base/split.h"
#include "base/text.h"
#include "net/topology/assignment.h"

namespace sennit::net {
namespace {

using Positions = std::vector<size_t>;

bool is_even(const Positions& loads) { return std::ranges::max(loads) - std::ranges::min(loads) <= 1; }

// Two packages of one node each, to which the tests add GPUs and ports.
class Placement : public testing::Test {
 protected:
  void add_gpu(const Location& location) { machine_.gpus.push_back({"gpu", location}); }

  void add_port(const Location& location, int gbps = 400, uint64_t card = 0) {
    std::string name = text("p{}", ports_.size());
    machine_.cards.push_back({name, location});
    ports_.push_back({.device = name, .speed_mbps = gbps * 1000, .pci_path = "/" + name, .guid = card});
  }

  std::vector<Share> placed(int ranks, const char* visible = nullptr) const {
    return place_ranks(machine_, ports_, seat_ranks(machine_, ranks, visible));
  }

  // The digits of each rank's own ports.
  std::string owned(int ranks, const char* visible = nullptr) const {
    std::string all;
    for (const Share& share : placed(ranks, visible)) {
      std::string digits;
      for (size_t port : share.own) digits += std::to_string(port);
      append_listed(all, digits, " ");
    }
    return all;
  }

  Machine machine_{.numa_nodes = {{0, 0}, {1, 1}}, .gpus = {}, .cards = {}};
  std::vector<RdmaPort> ports_;
};

TEST(Distance, HasNcclsNames) {
  auto from_gpu = [](const Location& other) { return name_of(distance_between({0, 0, {"top", "left"}}, other)); };
  EXPECT_EQ(from_gpu({0, 0, {"top", "left"}}), "PIX");
  EXPECT_EQ(from_gpu({0, 0, {"top", "right"}}), "PXB");
  EXPECT_EQ(from_gpu({0, 0, {"top"}}), "PXB");
  EXPECT_EQ(from_gpu({0, 0, {"other"}}), "PHB");
  EXPECT_EQ(from_gpu({}), "PHB");
  EXPECT_EQ(from_gpu({0, 1}), "SYS");
  EXPECT_EQ(from_gpu({1, -1}), "SYS");
}

TEST_F(Placement, FollowsTheGpusWhateverThePortsOrder) {
  for (const char* name : {"a", "b", "c", "d"}) add_gpu({0, 0, {name}});
  for (const char* name : {"c", "a", "d", "b"}) add_port({0, 0, {name}});
  EXPECT_EQ(owned(4), "1 3 0 2");
  EXPECT_EQ(owned(8), "1 3 0 2 1 3 0 2");
  EXPECT_EQ(owned(4, "3,2,1,0"), "2 0 3 1");
  EXPECT_EQ(owned(1, "3"), "2013");
  EXPECT_EQ(owned(4, "3"), owned(4)) << "ranks that each see one GPU must still agree";
  EXPECT_EQ(owned(4, "GPU-1f,GPU-2e,GPU-3d,GPU-4c"), owned(4));
  EXPECT_EQ(owned(4, ""), "0 1 2 3");
  EXPECT_EQ(visible_gpus(machine_, "2,0,-1,1"), (std::vector{2, 0}));
}

TEST_F(Placement, WithoutGpusRanksFillTheNodesInOrder) {
  for (int node : {1, 0, 1, 0}) add_port({node, node});
  EXPECT_EQ(owned(2), "13 02");
  EXPECT_EQ(owned(4), "1 3 0 2");
  EXPECT_EQ(owned(1), "0123");
}

TEST_F(Placement, AFarPortGoesToRanksThatLoseLeastByIt) {
  for (const char* name : {"a", "a", "b", "b"}) add_gpu({0, 0, {name}});
  add_port({1, 1});
  add_port({0, 0, {"a"}});
  EXPECT_EQ(owned(4), "1 1 0 0");
}

TEST_F(Placement, NoRankIsLeftWithAFarPortSoThatAnotherHasTwoNearOnes) {
  add_gpu({0, 0, {"top", "a"}});
  add_gpu({0, 0, {"top", "b"}});
  for (const Location& location : {Location{0, 0, {"top", "a"}}, {0, 0, {"top", "a"}}, {1, 1}}) add_port(location);
  EXPECT_EQ(owned(2), "0 12");
}

TEST_F(Placement, SparesAreFastThenNearThenOnAnotherCard) {
  add_gpu({0, 0, {"a"}});
  for (int others = 0; others < 4; ++others) add_gpu({1, 1});
  add_port({0, 0, {"a"}}, 400, 7);
  add_port({0, 0, {"a"}}, 25);
  add_port({1, 1});
  add_port({0, 0, {"a"}}, 400, 7);
  add_port({0, 0});
  add_port({0, 0, {"a"}}, 400, 8);
  std::vector<Share> shares = placed(5);
  EXPECT_EQ(shares[0].own, Positions{0});
  EXPECT_EQ(shares[0].spares, (Positions{5, 3, 4, 2, 1}));
  for (const Share& share : shares) EXPECT_EQ(share.spares.back(), 1) << "the slow port is nobody's own";
}

TEST_F(Placement, AnUnknownMachineIsSplitInEvenRuns) {
  for (int port = 0; port < 8; ++port) add_port({});
  machine_ = {};
  EXPECT_EQ(owned(3), "01 234 567");
  EXPECT_EQ(owned(10), "0 0 1 2 3 4 4 5 6 7");
}

TEST_F(Placement, OnRandomMachinesLoadsAreEvenAndEveryRankHasAllPorts) {
  std::mt19937 random(4);
  auto anywhere = [&] {
    int node = static_cast<int>(random() % 2);
    return Location{node, node, {text("{}", node), text("{} {}", node, random() % 3)}};
  };
  for (int count = 1; count <= 12; ++count) {
    add_port(anywhere());
    if (count > 4) add_gpu(anywhere());
    Positions all(count);
    std::iota(all.begin(), all.end(), 0);
    for (int ranks = 1; ranks <= 20; ++ranks) {
      Positions users(count);
      Positions sizes;
      for (Share share : placed(ranks)) {
        for (size_t port : share.own) ++users[port];
        sizes.push_back(share.own.size());
        share.spares.insert(share.spares.end(), share.own.begin(), share.own.end());
        ASSERT_TRUE(std::ranges::is_permutation(share.spares, all));
      }
      ASSERT_TRUE(is_even(users) && is_even(sizes)) << count << " ports, " << ranks << " ranks";
      ASSERT_EQ(std::reduce(users.begin(), users.end()), std::max(count, ranks));
    }
  }
}

TEST_F(Placement, WithAsManySharesAsPortsShareIIsPortI) {
  for (int port = 0; port < 5; ++port) add_port({port % 2, port % 2}, port == 0 ? 25 : 400);
  for (int index = 0; index < 5; ++index) {
    Host host;
    host.rdma_ports = ports_;
    take_share_of_ports(host, index, 5);
    EXPECT_EQ(std::tuple(host.own_ports, host.rdma_ports.size()), std::tuple(1, 5));
    EXPECT_EQ(host.rdma_ports[0].device, ports_[index].device);
  }
  EXPECT_EQ(even_share(machine_, ports_, 2, 5).spares, (Positions{4, 3, 1, 0}));
  EXPECT_EQ(even_share(machine_, ports_, 0, 1).own, (Positions{1, 2, 3, 4, 0}));
}

TEST(Assignment, CostsNoMoreThanTheBestOfAllEvenOnes) {
  std::mt19937 random(9);
  for (int trial = 0; trial < 300; ++trial) {
    size_t bins = 1 + random() % 4;
    std::vector costs(1 + random() % 6, std::vector<int64_t>(bins));
    for (auto& row : costs) std::ranges::generate(row, [&] { return random() % 10; });
    constexpr int64_t kUneven = std::numeric_limits<int64_t>::max();
    auto total = [&](const Positions& bin_of) {
      Positions loads(bins);
      int64_t sum = 0;
      for (size_t item = 0; item < costs.size(); ++item) {
        ++loads[bin_of[item]];
        sum += costs[item][bin_of[item]];
      }
      return is_even(loads) ? sum : kUneven;
    };
    int64_t best = kUneven;
    Positions digits(costs.size() + 1);  // counts in base `bins`
    while (digits.back() == 0) {
      best = std::min(best, total(digits));
      for (size_t at = 0; ++digits[at] == bins && at < costs.size(); ++at) digits[at] = 0;
    }
    ASSERT_EQ(total(assign_evenly(costs)), best) << "trial " << trial;
  }
}

}  // namespace
}  // namespace sennit::net
