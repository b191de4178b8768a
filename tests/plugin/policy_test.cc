#include "plugin/policy.h"

#include <gtest/gtest.h>

#include <set>

#include "plugin/devices.h"
#include "plugin/env.h"
#include "plugin/member.h"
#include "tests/plugin/variables.h"

namespace sennit::plugin {
namespace {

using test::lookup_in;
using test::Variables;

std::optional<std::string> on_rdma_host(const Variables& variables,
                                        TransportChoice transport = TransportChoice::kAuto) {
  return reason_to_step_aside(transport, std::vector<std::string>{"mlx5_3"}, lookup_in(variables));
}

TEST(StepAside, NamesThePortAndTheWaysToStay) {
  std::string reason = on_rdma_host({}).value_or("");
  for (const char* word : {"mlx5_3", "NCCL_NET=sennit", "SENNIT_TRANSPORT=tcp"}) {
    EXPECT_NE(reason.find(word), std::string::npos) << reason;
  }
}

TEST(StepAside, NotWithoutAnActivePort) {
  EXPECT_FALSE(reason_to_step_aside(TransportChoice::kAuto, {}, lookup_in({})));
}

TEST(StepAside, NotWhenToldToStay) {
  EXPECT_FALSE(on_rdma_host({}, TransportChoice::kTcp));
  EXPECT_FALSE(on_rdma_host({{"NCCL_NET", "SENNIT"}}));
  EXPECT_FALSE(on_rdma_host({{"NCCL_IB_DISABLE", "1"}}));
  EXPECT_FALSE(on_rdma_host({{"NCCL_IB_DISABLE", "0x1"}}));
}

TEST(StepAside, EvenIfOnlyLoadedOrIfNcclWouldIgnoreTheValue) {
  EXPECT_TRUE(on_rdma_host({{"NCCL_NET_PLUGIN", "sennit"}, {"NCCL_COLLNET_ENABLE", "1"}}));
  for (const char* value : {"0", "", "true"}) EXPECT_TRUE(on_rdma_host({{"NCCL_IB_DISABLE", value}})) << value;
}

TEST(PluginNames, OnlyTheFirstEntrysFileCounts) {
  for (const char* name : {"sennit", "libnccl-net-sennit.so", "/opt/lib/libsennit.so", "sennit,ofi"}) {
    EXPECT_TRUE(names_sennit(name)) << name;
  }
  for (const char* name : {"", "none", "ofi", "ofi,sennit", "/home/sennit/libnccl-net-ofi.so"}) {
    EXPECT_FALSE(names_sennit(name)) << name;
  }
}

std::string default_of(const char* name, const Variables& variables, bool steps_aside = false) {
  const char* value = default_for(name, lookup_in(variables), [&] { return steps_aside; });
  return value != nullptr ? value : "unset";
}

TEST(EnvDefaults, TurnEverythingOnAndNothingElse) {
  EXPECT_EQ(default_of("NCCL_NET_PLUGIN", {}), "libnccl-net-sennit.so");
  EXPECT_EQ(default_of("NCCL_COLLNET_ENABLE", {}), "1");
  EXPECT_EQ(default_of("NCCL_NET_PLUGIN_REF_COUNT", {{"NCCL_NET_PLUGIN", "sennit"}}), "1");
  EXPECT_EQ(default_of("NCCL_TUNER_PLUGIN", {}), "unset");
  EXPECT_EQ(default_of("NCCL_NET", {}), "unset");
}

TEST(EnvDefaults, LeaveAnotherNetAlone) {
  EXPECT_EQ(default_of("NCCL_COLLNET_ENABLE", {{"NCCL_NET_PLUGIN", "ofi"}}), "unset");
  EXPECT_EQ(default_of("NCCL_COLLNET_ENABLE", {{"NCCL_NET_PLUGIN", "none"}}), "unset");
  EXPECT_EQ(default_of("NCCL_NET_PLUGIN", {{"NCCL_NET", "IB"}}), "unset");
  EXPECT_EQ(default_of("NCCL_NET_PLUGIN", {}, true), "unset");
  EXPECT_EQ(default_of("NCCL_COLLNET_ENABLE", {}, true), "unset");
}

TEST(Priority, IsTheTrafficClass) {
  EXPECT_EQ(priority_of(-1), 0);
  EXPECT_EQ(priority_of(0), 0);
  EXPECT_EQ(priority_of(160), 160);
  EXPECT_EQ(priority_of(-2), -2);
}

net::Host host_with(std::initializer_list<std::tuple<const char*, int, const char*>> nics) {
  net::Host host;
  for (auto [name, speed, path] : nics) {
    net::Nic& nic = host.nics.emplace_back();
    nic.name = name;
    nic.speed_mbps = speed;
    nic.pci_path = path;
  }
  return host;
}

std::vector<Device> devices_of(const net::Host& host, int count) {
  Settings settings;
  settings.nccl_devices = count;
  return list_devices(host, settings, lookup_in({}));
}

const net::Host kTwoNicsAndABridge =
    host_with({{"eth0", 100000, "/pci/a"}, {"eth1", 25000, "/pci/b"}, {"docker0", 10000, ""}});

TEST(Devices, OneStandsForAllHardware) {
  std::vector<Device> devices = devices_of(kTwoNicsAndABridge, 1);
  ASSERT_EQ(devices.size(), 1U);
  EXPECT_EQ(devices[0].name, "sennit0");
  EXPECT_EQ(devices[0].pci_path, "/pci/a");
  EXPECT_EQ(devices[0].speed_mbps, 125000);
}

TEST(Devices, SeveralDivideTheSpeedAndAlternateBetweenNics) {
  std::set<std::string> names;
  std::set<uint64_t> guids;
  std::vector<std::string> paths;
  for (const Device& device : devices_of(kTwoNicsAndABridge, 4)) {
    names.insert(device.name);
    guids.insert(device.guid);
    paths.push_back(device.pci_path);
    EXPECT_EQ(device.speed_mbps, 31250);
  }
  EXPECT_EQ(names.size(), 4U);
  EXPECT_EQ(guids.size(), 4U);
  EXPECT_EQ(paths, (std::vector<std::string>{"/pci/a", "/pci/b", "/pci/a", "/pci/b"}));
}

TEST(Devices, SpeedIsNeverTooLowForCollNet) {
  EXPECT_EQ(devices_of(host_with({{"lo", 0, ""}}), 1)[0].speed_mbps, 10000);
  EXPECT_EQ(devices_of(host_with({{"eth0", 100, "/pci/a"}}), 1)[0].speed_mbps, 1000);
  EXPECT_EQ(devices_of(host_with({{"eth0", 1000, "/pci/a"}}), 8)[7].speed_mbps, 1000);
}

std::vector<uint64_t> shares(const Window& window, size_t element_bytes) {
  std::vector<uint64_t> result = {9, 9, 9, 9, 9};
  shares_of(window, 4, element_bytes, result);
  return result;
}

TEST(Windows, BecomeUnevenShares) {
  EXPECT_EQ(shares({100, 110, 7}, 1), (std::vector<uint64_t>{0, 7, 0, 0}));
  EXPECT_EQ(shares({100, 60, 160}, 4), (std::vector<uint64_t>{10, 25, 5, 0}));
  EXPECT_EQ(shares({100, 400, 0}, 1), (std::vector<uint64_t>{0, 0, 0, 0}));
}

TEST(Windows, MustLieInTheVectorOnWholeElements) {
  EXPECT_THROW(shares({100, 300, 101}, 1), Error);
  EXPECT_THROW(shares({100, SIZE_MAX, 2}, 1), Error);
  EXPECT_THROW(shares({SIZE_MAX / 2, 0, 1}, 1), Error);
  EXPECT_THROW(shares({100, 2, 8}, 4), Error);
}

}  // namespace
}  // namespace sennit::plugin
