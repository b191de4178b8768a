// The pure parts of the choice of ports, GIDs and partitions.
#include <arpa/inet.h>
#include <gtest/gtest.h>

#include "base/split.h"
#include "net/topology/port_address.h"
#include "net/topology/port_filter.h"
#include "net/topology/port_query.h"
#include "tests/support/fails_with.h"
#include "tests/support/variables.h"

namespace sennit::net {
namespace {

std::string allowed_by(std::string_view value) {
  PortFilter filter(value);
  std::string names;
  for (auto [device, port] : {std::pair{"mlx5_1", 1}, {"mlx5_1", 2}, {"mlx5_10", 1}, {"rxe0", 1}}) {
    if (!filter.allows(device, port)) continue;
    EXPECT_TRUE(filter.may_allow(device)) << value;
    append_listed(names, text("{}:{}", device, port), " ");
  }
  return names;
}

TEST(PortFilter, FollowsNcclsSyntax) {
  EXPECT_EQ(allowed_by(""), "mlx5_1:1 mlx5_1:2 mlx5_10:1 rxe0:1");
  EXPECT_EQ(allowed_by("mlx5_1"), "mlx5_1:1 mlx5_1:2 mlx5_10:1");
  EXPECT_EQ(allowed_by("=mlx5_1"), "mlx5_1:1 mlx5_1:2");
  EXPECT_EQ(allowed_by("mlx5:1"), "mlx5_1:1 mlx5_10:1");
  EXPECT_EQ(allowed_by("=mlx5_1:2:0:1,,:1,rxe0::3"), "mlx5_1:2 rxe0:1");
  EXPECT_EQ(allowed_by("^mlx5"), "rxe0:1");
  EXPECT_EQ(allowed_by("^=mlx5_1:1,rxe0"), "mlx5_1:2 mlx5_10:1");
  EXPECT_EQ(allowed_by("r"), "rxe0:1");
  EXPECT_EQ(allowed_by("rxe0:x"), "");
  EXPECT_FALSE(PortFilter("^mlx5").may_allow("mlx5_1") || PortFilter("rxe").may_allow("mlx5_1"));
}

PortAddress::Gid gid(uint16_t index, const std::string& address, uint8_t version = 2) {
  PortAddress::Gid made{.index = index, .version = version};
  std::string v6 = address.find(':') == std::string::npos ? "::ffff:" + address : address;
  EXPECT_EQ(inet_pton(AF_INET6, v6.c_str(), made.bytes.data()), 1);
  return made;
}

// As a ConnectX fills it, with a hole where an address was removed.
PortTables roce() {
  return {.gids = {gid(0, "fe80::1", 1), gid(1, "fe80::1"), gid(2, "fd00::5", 1), gid(3, "fd00::5"),
                   gid(4, "10.0.0.5", 1), gid(5, "10.0.0.5"), gid(6, "fe80::"), gid(7, "10.1.0.5")},
          .partition_keys = {0xffff}};
}

PortAddress chosen(const PortTables& tables, const test::Variables& variables = {}) {
  std::vector<InterfaceAddress> interfaces = {{"eth0", 0, {false, 24, {10, 0, 0, 5}}},
                                              {"eth0", 0, {true, 48, gid(0, "fd00::5").bytes}},
                                              {"eth0", 0, {true, 64, gid(0, "fe80::1").bytes}}};
  return choose_address(tables, interfaces, parse_settings(test::lookup_in(variables)).rdma);
}

std::string gids_of(const PortTables& tables, const test::Variables& variables = {}) {
  PortAddress address = chosen(tables, variables);
  std::string list;
  for (const PortAddress::Gid& one : std::span(address.gids).first(address.gid_count)) {
    append_listed(list, text("{}={}/{}", one.index, describe(one), one.prefix), " ");
  }
  return list;
}

TEST(Gids, RoceTakesRoutableOnesOfItsVersionInTheFamilysOrder) {
  EXPECT_EQ(gids_of(roce()), "5=10.0.0.5/120 7=10.1.0.5/0 3=fd00::5/48");
  EXPECT_EQ(gids_of(roce(), {{"NCCL_IB_ADDR_FAMILY", "AF_INET6"}}), "3=fd00::5/48 5=10.0.0.5/120 7=10.1.0.5/0");
  EXPECT_EQ(gids_of(roce(), {{"NCCL_IB_ROCE_VERSION_NUM", "1"}}), "4=10.0.0.5/120 2=fd00::5/48");
}

TEST(Gids, RoceFallsBackOnWhatThereIs) {
  EXPECT_EQ(gids_of({.gids = {gid(0, "fe80::1", 1), gid(1, "fe80::1")}, .partition_keys = {}}), "1=fe80::1/0");
  EXPECT_EQ(gids_of({.gids = {gid(0, "fe80::1", 1), gid(1, "10.0.0.5", 1)}, .partition_keys = {}}), "1=10.0.0.5/120");
  EXPECT_TRUE(test::fails_with([] { chosen({}); }, Fault::kSystem, {"no GID", "give its network interface"}));
}

TEST(Gids, TheOtherFamilyKeepsAPlaceInAFullList) {
  PortTables tables = roce();
  for (uint16_t index : {8, 9, 10}) tables.gids.push_back(gid(index, text("10.2.0.{}", index)));
  EXPECT_EQ(gids_of(tables), "5=10.0.0.5/120 7=10.1.0.5/0 8=10.2.0.8/0 3=fd00::5/48");
}

TEST(Gids, ARangeNarrowsThem) {
  EXPECT_EQ(gids_of(roce(), {{"NCCL_IB_ADDR_RANGE", "10.1.0.0/16"}}), "7=10.1.0.5/0");
  EXPECT_EQ(gids_of(roce(), {{"NCCL_IB_ADDR_RANGE", "fd00::/8"}}), "3=fd00::5/48");
  EXPECT_EQ(gids_of(roce(), {{"NCCL_IB_ADDR_RANGE", "fd00::/8"}, {"NCCL_IB_ADDR_FAMILY", "AF_INET"}}), gids_of(roce()));
  test::Variables elsewhere = {{"NCCL_IB_ADDR_RANGE", "10.9.0.0/16"}};
  EXPECT_TRUE(test::fails_with([&] { chosen(roce(), elsewhere); }, Fault::kInvalidArgument,
                               {"NCCL_IB_ADDR_RANGE=10.9.0.0/16", "7 (10.1.0.5, v2)"}));
}

TEST(Gids, AnIndexGivesExactlyThatOne) {
  EXPECT_EQ(gids_of(roce(), {{"NCCL_IB_GID_INDEX", "0"}}), "0=fe80::1/0");
  for (const char* index : {"6", "9"}) {
    test::Variables empty = {{"NCCL_IB_GID_INDEX", index}};
    EXPECT_TRUE(test::fails_with([&] { chosen(roce(), empty); }, Fault::kInvalidArgument,
                                 {text("NCCL_IB_GID_INDEX={}", index), "5 (10.0.0.5, v2)"}));
  }
}

TEST(Gids, InfinibandTakesTheFirstUnlessOneHasAFloatingLid) {
  PortTables tables{true, {gid(0, "fe80::9"), gid(1, "fec0::7:0:0:0:9"), gid(2, "fec0:0:21:7::9")}, {0xffff}};
  EXPECT_EQ(gids_of(tables, {{"NCCL_IB_GID_INDEX", "2"}}), "0=fe80::9/64");
  EXPECT_EQ(gids_of(tables, {{"NCCL_IB_ROUTABLE_FLID_GID_INDEX", "2"}}), "2=fec0:0:21:7::9/64");
  EXPECT_EQ(chosen(tables).gids[0].version, 0);
}

TEST(Partitions, AreTheValidOnesInOrderOrTheOneAskedFor) {
  PortTables tables{true, {gid(0, "fe80::9")}, {0x7fff, 0, 0x8000, 0x8003, 4, 5, 6}};
  auto partitions = [&](const test::Variables& variables) {
    PortAddress address = chosen(tables, variables);
    std::string list;
    for (const PortAddress::Partition& one : std::span(address.partitions).first(address.partition_count)) {
      append_listed(list, text("{}={:x}", one.index, one.key), " ");
    }
    return list;
  };
  EXPECT_EQ(partitions({}), "0=7fff 3=8003 4=4 5=5");
  EXPECT_EQ(partitions({{"NCCL_IB_PKEY", "6"}}), "6=6");
  for (const char* index : {"2", "0x8003"}) {
    test::Variables empty = {{"NCCL_IB_PKEY", index}};
    EXPECT_TRUE(test::fails_with([&] { partitions(empty); }, Fault::kInvalidArgument, {"NCCL_IB_PKEY", "3 (0x8003)"}));
  }
  tables.partition_keys = {0};
  EXPECT_TRUE(test::fails_with([&] { partitions({}); }, Fault::kSystem, {"no partition", "subnet manager"}));
}

TEST(LinkSpeed, IsLanesTimesTheirRate) {
  EXPECT_EQ(link_speed_mbps(1, 32), 25'000);
  EXPECT_EQ(link_speed_mbps(16, 64), 100'000);
  EXPECT_EQ(link_speed_mbps(2, 128), 400'000);
  EXPECT_EQ(link_speed_mbps(2, 256), 800'000);
  EXPECT_EQ(link_speed_mbps(0, 32) + link_speed_mbps(2, 0) + link_speed_mbps(2, 1 << 20), 0);
}

TEST(RdmaPorts, SettingsThatRuleThemOutAreNamed) {
  auto discover = [](const test::Variables& variables) {
    return discover_host(parse_settings(test::lookup_in(variables)));
  };
  EXPECT_EQ(discover({{"SENNIT_TRANSPORT", "tcp"}}).why_no_rdma, "SENNIT_TRANSPORT is tcp");
  EXPECT_EQ(discover({{"NCCL_IB_DISABLE", "1"}}).why_no_rdma, "NCCL_IB_DISABLE is set");
  test::Variables both = {{"NCCL_IB_DISABLE", "1"}, {"SENNIT_TRANSPORT", "verbs"}};
  EXPECT_TRUE(test::fails_with([&] { discover(both); }, Fault::kInvalidArgument, {"=verbs", "NCCL_IB_DISABLE"}));
}

}  // namespace
}  // namespace sennit::net
