#include "base/settings.h"

#include <gtest/gtest.h>

#include <fstream>
#include <set>

#include "tests/support/fails_with.h"
#include "tests/support/variables.h"

namespace sennit {
namespace {

using namespace std::chrono_literals;

Settings parsed(const test::Variables& variables) { return parse_settings(test::lookup_in(variables)); }

TEST(Settings, UnsetAndBlankMeanTheDefaults) {
  test::Variables blank;
  for (const SettingRow& row : setting_rows()) blank[std::string(row.name)] = " ";
  for (const Settings& settings : {parsed({}), parsed(blank)}) {
    EXPECT_EQ(settings.transport, TransportChoice::kAuto);
    EXPECT_EQ(settings.startup_limit(), 600s);
    EXPECT_EQ(settings.silence_limit(), 60s);
    EXPECT_EQ(settings.ports.first, 0);
    EXPECT_EQ(settings.rendezvous, "");
  }
}

TEST(Settings, EachValueReachesItsField) {
  Settings settings = parsed({{"SENNIT_TRANSPORT", " TCP\n"},
                              {"SENNIT_TIMEOUT", "2.5"},
                              {"SENNIT_PORT_RANGE", "4000-4007"},
                              {"SENNIT_LOG", "Debug"},
                              {"SENNIT_ALGORITHM", "radix:4"},
                              {"SENNIT_BLOCK_SIZE", "4MiB"},
                              {"SENNIT_TCP_STREAMS", "3"},
                              {"SENNIT_THREADS", "5"},
                              {"SENNIT_RENDEZVOUS", "head:1"},
                              {"NCCL_SOCKET_IFNAME", "^lo"},
                              {"NCCL_SOCKET_FAMILY", "AF_INET6"},
                              {"NCCL_HOSTID", "seven"}});
  EXPECT_EQ(settings.transport, TransportChoice::kTcp);
  EXPECT_EQ(settings.startup_limit(), 2500ms);
  EXPECT_EQ(settings.silence_limit(), 2500ms);
  EXPECT_EQ(std::tuple(settings.ports.first, settings.ports.last), std::tuple(4000, 4007));
  EXPECT_EQ(settings.log_level, LogLevel::kDebug);
  EXPECT_EQ(std::tuple(settings.algorithm, settings.radix), std::tuple(AlgorithmChoice::kRadix, 4));
  EXPECT_EQ(std::tuple(settings.block_size, settings.tcp_streams, settings.threads), std::tuple(4U << 20, 3, 5));
  EXPECT_EQ(settings.rendezvous + settings.socket_ifname + settings.host_id, "head:1^loseven");
  EXPECT_EQ(settings.socket_family, AddressFamily::kIpv6);
  EXPECT_TRUE(parsed({{"SENNIT_DETERMINISTIC", "1"}}).deterministic);
  EXPECT_FALSE(parsed({{"SENNIT_DETERMINISTIC", "off"}}).deterministic);
  EXPECT_EQ(parsed({{"SENNIT_PORT_RANGE", "4000"}}).ports.last, 4000);
}

TEST(Settings, ServersAreReadAsPeopleListThem) {
  const std::vector<HostPort> expected = {{"a", 29600}, {"b", 7}, {"::1", 29600}, {"::1", 8}};
  EXPECT_TRUE(parsed({{"SENNIT_SERVERS", " a, b:7,,[::1]\r\n[::1]:8 a:29600,"}}).servers == expected);
  std::string many;
  for (int port = 1; port <= 256; ++port) many += text("a:{},", port);
  EXPECT_EQ(parsed({{"SENNIT_SERVERS", many}}).servers.size(), 256);
  EXPECT_FALSE(parse_server_list(many + "b"));
}

TEST(Settings, TheWireIsReadAlikeWithTheOthersAndAlone) {
  for (auto [value, wire] : {std::pair{"", Wire::kExact}, {"exact", Wire::kExact}, {" BF16 ", Wire::kBfloat16}}) {
    EXPECT_EQ(parsed({{"SENNIT_WIRE", value}}).wire, wire);
    EXPECT_EQ(parse_wire_setting(test::lookup_in({{"SENNIT_WIRE", value}, {"SENNIT_LOG", "loud"}})), wire);
  }
  EXPECT_EQ(parse_wire_setting(test::lookup_in({{"SENNIT_WIRE", "fp16"}})), Wire::kExact);
}

TEST(Settings, TrainingValuesReachTheirFields) {
  auto fields = [](const Settings& s) { return std::tuple(s.serve_gloo, s.overlap, s.plan, s.verify_steps, s.trace); };
  EXPECT_EQ(fields(parsed({})), std::tuple(true, OverlapChoice::kCpu, PlanChoice::kAuto, 0, ""));
  EXPECT_EQ(fields(parsed({{"SENNIT_SERVE_GLOO", "no"},
                           {"SENNIT_OVERLAP", "On"},
                           {"SENNIT_PLAN", "unequal"},
                           {"SENNIT_VERIFY", "8"},
                           {"SENNIT_TRACE", "a b.json"}})),
            std::tuple(false, OverlapChoice::kOn, PlanChoice::kUnequal, 8, "a b.json"));
}

TEST(Settings, ABadValueIsRefusedByName) {
  const std::map<std::string, std::vector<std::string>> bad = {
      {"SENNIT_TRANSPORT", {"udp"}},
      {"SENNIT_WIRE", {"fp16", "1"}},
      {"SENNIT_TIMEOUT", {"0", "-1", "nan", "inf", "5s", "1e30"}},
      {"SENNIT_PORT_RANGE", {"0-5", "9-8", "1-65536", "5-", "-5", "a-b"}},
      {"SENNIT_LOG", {"loud"}},
      {"SENNIT_DETERMINISTIC", {"2"}},
      {"SENNIT_SERVERS", {"a:0", "a:b", ":1", "a:1,::1", "http://a:1", "[::1"}},
      {"SENNIT_ALGORITHM", {"tree", "radix:1", "radix:", "ring:2"}},
      {"SENNIT_BLOCK_SIZE", {"-1", "abc", "63", "1T", "1G"}},
      {"SENNIT_TCP_STREAMS", {"0", "17", "1.5"}},
      {"SENNIT_THREADS", {"0", "4294967297"}},
      {"SENNIT_COLLNET", {"host"}},
      {"SENNIT_SERVE_GLOO", {"gloo"}},
      {"SENNIT_OVERLAP", {"cuda"}},
      {"SENNIT_PLAN", {"best"}},
      {"SENNIT_VERIFY", {"-1", "all", "4294967297"}},
      {"NCCL_SOCKET_FAMILY", {"AF_UNIX"}}};
  for (const auto& row : bad) {
    for (const std::string& value : row.second) {
      EXPECT_TRUE(test::fails_with(
          [&] {
            parsed({{row.first, value}});
          },
          Fault::kInvalidArgument, {text("{}='{}'", row.first, value), "use "}));
    }
  }
}

TEST(Settings, RdmaValuesReachTheirFieldsInNcclsNotation) {
  Settings settings = parsed({{"SENNIT_COLLNET", "Off"},
                              {"NCCL_IB_DISABLE", "2"},
                              {"NCCL_IB_HCA", "^=mlx5_0:1"},
                              {"NCCL_IB_GID_INDEX", "3"},
                              {"NCCL_IB_ADDR_FAMILY", "AF_INET6"},
                              {"NCCL_IB_ADDR_RANGE", "fd00::/8"},
                              {"NCCL_IB_ROCE_VERSION_NUM", "1"},
                              {"NCCL_IB_ROUTABLE_FLID_GID_INDEX", "4"},
                              {"NCCL_IB_PKEY", "0"},
                              {"NCCL_IB_SL", "+5"},
                              {"NCCL_IB_TC", "0x6a"},
                              {"NCCL_IB_TIMEOUT", "022"},
                              {"NCCL_IB_RETRY_CNT", "6,"},
                              {"NCCL_IB_QPS_PER_CONNECTION", "16"},
                              {"NCCL_IB_PCI_RELAXED_ORDERING", "0"}});
  const RdmaSettings& rdma = settings.rdma;
  EXPECT_EQ(settings.collnet, CollNetChoice::kOff);
  EXPECT_EQ(std::tuple(rdma.disabled, rdma.devices, rdma.relaxed_ordering), std::tuple(true, "^=mlx5_0:1", false));
  EXPECT_EQ(std::tuple(rdma.family, rdma.address_range), std::tuple(AddressFamily::kIpv6, "fd00::/8"));
  EXPECT_EQ(std::tuple(rdma.gid_index, rdma.roce_version, rdma.routable_gid_index), std::tuple(3, 1, 4));
  EXPECT_EQ(std::tuple(rdma.partition_index, rdma.service_level, rdma.traffic_class), std::tuple(0, 5, 106));
  EXPECT_EQ(std::tuple(rdma.timeout, rdma.retries, rdma.queue_pairs), std::tuple(18, 6, 16));
  EXPECT_TRUE(settings.remarks.empty());
}

TEST(Settings, MinusOneLeavesAnRdmaNumberUnset) {
  Settings settings = parsed({{"NCCL_IB_GID_INDEX", "-1"}, {"NCCL_IB_TC", "-1"}, {"NCCL_IB_TIMEOUT", "-1"}});
  EXPECT_FALSE(settings.rdma.gid_index || settings.rdma.traffic_class);
  EXPECT_EQ(settings.rdma.timeout, 20);
  EXPECT_TRUE(settings.remarks.empty());
}

TEST(Settings, AnRdmaNumberOutOfRangeIsClamped) {
  Settings settings =
      parsed({{"NCCL_IB_TIMEOUT", "50"}, {"NCCL_IB_RETRY_CNT", "13"}, {"NCCL_IB_QPS_PER_CONNECTION", "0"}});
  EXPECT_EQ(std::tuple(settings.rdma.timeout, settings.rdma.retries, settings.rdma.queue_pairs), std::tuple(31, 7, 1));
  ASSERT_EQ(settings.remarks.size(), 3);
  EXPECT_EQ(settings.remarks[1].level, LogLevel::kInfo);
  EXPECT_EQ(settings.remarks[1].line, "NCCL_IB_RETRY_CNT=13 is out of range and counts as 7");
}

TEST(Settings, ABadRdmaValueIsAWarningByName) {
  const std::map<std::string, std::vector<std::string>> bad = {
      {"NCCL_IB_DISABLE", {"true"}},
      {"NCCL_IB_TIMEOUT", {"long", "99999999999999999999"}},
      {"NCCL_IB_ADDR_FAMILY", {"ipv6"}},
      {"NCCL_IB_ADDR_RANGE", {"10.0.0.0", "10.0.0.0/33", "10.0.0/8", "::/129", "/"}},
      {"NCCL_IB_PCI_RELAXED_ORDERING", {"off"}}};
  for (const auto& [name, values] : bad) {
    for (const std::string& value : values) {
      Settings settings = parsed({{name, value}});
      const RdmaSettings& rdma = settings.rdma;
      EXPECT_EQ(std::tuple(rdma.disabled, rdma.timeout, rdma.family, rdma.address_range, rdma.relaxed_ordering),
                std::tuple(false, 20, AddressFamily::kAny, "", true));
      ASSERT_EQ(settings.remarks.size(), 1) << value;
      EXPECT_EQ(settings.remarks[0].level, LogLevel::kWarn);
      EXPECT_TRUE(settings.remarks[0].line.starts_with(text("{}='{}' is not valid and is ignored", name, value)));
    }
  }
}

TEST(Settings, DeterminismRefusesAnAlgorithmThatCannotGiveIt) {
  auto with = [](const char* name) { return parsed({{"SENNIT_DETERMINISTIC", "1"}, {"SENNIT_ALGORITHM", name}}); };
  EXPECT_EQ(with("direct").algorithm, AlgorithmChoice::kDirect);
  EXPECT_TRUE(test::fails_with([&] { with("ring"); }, Fault::kInvalidArgument, {"=ring", "SENNIT_DETERMINISTIC"}));
}

TEST(Settings, AnAlgorithmIsWrittenAsItIsRead) {
  for (const char* name : {"auto", "one-shot", "direct", "radix:8", "ring", "two-level"}) {
    Settings settings = parsed({{"SENNIT_ALGORITHM", name}});
    EXPECT_EQ(algorithm_setting(settings.algorithm, settings.radix), name);
  }
}

TEST(Settings, TheManualHasExactlyTheRowsOfTheTable) {
  std::ifstream manual("docs/settings.md");
  ASSERT_TRUE(manual) << "run from the repository's root";
  std::set<std::string> written;
  for (std::string line; std::getline(manual, line);) {
    if (line.starts_with("| `")) written.insert(line);
  }
  for (const SettingRow& row : setting_rows()) {
    std::string line = text("| `{}` | {} | {} | {} |", row.name, row.values, row.fallback, row.meaning);
    EXPECT_EQ(written.erase(line), 1) << "docs/settings.md lacks:\n" << line;
  }
  for (const std::string& line : written) ADD_FAILURE() << "docs/settings.md should not have:\n" << line;
}

}  // namespace
}  // namespace sennit
