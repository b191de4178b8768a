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

net::RdmaPort port(const char* device, const char* pci_path, int speed_mbps, bool takes_gpu_memory = false) {
  net::RdmaPort made;
  made.device = device;
  made.pci_path = pci_path;
  made.speed_mbps = speed_mbps;
  made.takes_gpu_memory = made.takes_dma_buffers = takes_gpu_memory;
  return made;
}

const RdmaSite kUnusable = {.active = {"efa_0"}, .ports = {}, .why_no_ports = ""};
const RdmaSite kUsable = {.active = {"mlx5_3"}, .ports = {port("mlx5_3", "", 0)}, .why_no_ports = ""};

TEST(StepAside, ForAPortThatOnlyNcclCanUseNamingTheWaysToStay) {
  std::string reason = reason_to_step_aside(kUnusable, lookup_in({{"NCCL_NET_PLUGIN", "sennit"}})).value_or("");
  for (const char* word : {"efa_0", "NCCL_NET=sennit", "SENNIT_TRANSPORT=tcp"}) {
    EXPECT_NE(reason.find(word), std::string::npos) << reason;
  }
}

TEST(StepAside, NotWithoutAnActivePortOrWithAUsableOne) {
  EXPECT_FALSE(reason_to_step_aside({}, lookup_in({{kSpareRdma, "1"}})));
  EXPECT_FALSE(reason_to_step_aside(kUsable, lookup_in({})));
}

TEST(StepAside, NotWhenToldToStay) {
  EXPECT_FALSE(reason_to_step_aside(kUnusable, lookup_in({{"NCCL_NET", "SENNIT"}})));
  EXPECT_FALSE(reason_to_step_aside(kUsable, lookup_in({{kSpareRdma, "1"}, {"SENNIT_TRANSPORT", "verbs"}})));
}

TEST(StepAside, ForAnyPortIfSennitRunCouldNotSeeThisHost) {
  std::string reason = reason_to_step_aside(kUsable, lookup_in({{kSpareRdma, "1"}})).value_or("");
  EXPECT_NE(reason.find("--verbs"), std::string::npos) << reason;
}

TEST(PluginNames, OnlyTheFirstEntrysFileCounts) {
  for (const char* name : {"sennit", "libnccl-net-sennit.so", "/opt/lib/libsennit.so", "sennit,ofi"}) {
    EXPECT_TRUE(names_sennit(name)) << name;
  }
  for (const char* name : {"", "none", "ofi", "ofi,sennit", "/home/sennit/libnccl-net-ofi.so"}) {
    EXPECT_FALSE(names_sennit(name)) << name;
  }
}

std::string default_of(const char* name, const Variables& variables, Role role = Role::kNetAndCollNet) {
  const char* value = default_for(name, lookup_in(variables), [&] { return role; });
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
  EXPECT_EQ(default_of("NCCL_NET_PLUGIN", {}, Role::kNone), "unset");
  EXPECT_EQ(default_of("NCCL_COLLNET_ENABLE", {}, Role::kNone), "unset");
}

TEST(EnvDefaults, DoNotEnableACollNetThatIsLeftOut) {
  EXPECT_EQ(default_of("NCCL_NET_PLUGIN", {}, Role::kNet), "libnccl-net-sennit.so");
  EXPECT_EQ(default_of("NCCL_COLLNET_ENABLE", {}, Role::kNet), "unset");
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

net::Host host_with_four_ports(bool take_gpu_memory) {
  net::Host host = kTwoNicsAndABridge;
  host.rdma_ports = {port("ib0", "/pci/w", 400000, take_gpu_memory), port("ib1", "/pci/x", 400000, take_gpu_memory),
                     port("ib2", "/pci/y", 200000, take_gpu_memory), port("ib3", "/pci/z", 200000, take_gpu_memory)};
  host.own_ports = host.rdma_ports.size();
  return host;
}

TEST(Devices, InHostMemoryDivideTheRdmaPorts) {
  std::vector<Device> devices = devices_of(host_with_four_ports(false), 2);
  ASSERT_EQ(devices.size(), 2U);
  EXPECT_EQ(devices[0].pci_path, "/pci/w");
  EXPECT_EQ(devices[1].pci_path, "/pci/y");
  EXPECT_EQ(devices[1].speed_mbps, 600000);
  EXPECT_EQ(devices[1].pointer_kinds, abi::kHostMemory);
}

TEST(Devices, WithGpuDirectAreThePorts) {
  net::Host host = host_with_four_ports(true);
  std::vector<Device> devices = devices_of(host, 1);
  ASSERT_EQ(devices.size(), 4U);
  for (int index = 0; index < 4; ++index) {
    EXPECT_EQ(devices[index].pci_path, host.rdma_ports[index].pci_path);
    EXPECT_EQ(devices[index].speed_mbps, host.rdma_ports[index].speed_mbps);
  }
}

TEST(Devices, OfOneCardDifferInTheirPort) {
  net::Host host = host_with_four_ports(true);
  for (int index = 0; index < 4; ++index) host.rdma_ports[index].guid = 7 + index / 2;
  std::vector<int> ports;
  for (const Device& device : devices_of(host, 1)) ports.push_back(device.port);
  EXPECT_EQ(ports, (std::vector{1, 2, 1, 2}));
}

TEST(Devices, ClaimNoMoreSpeedThanAnEndpointOpens) {
  net::Host host = kTwoNicsAndABridge;
  host.rdma_ports.assign(12, port("ib", "/pci/w", 100000, false));
  EXPECT_EQ(devices_of(host, 1)[0].speed_mbps, 800000);
  EXPECT_EQ(devices_of(host, 2)[0].speed_mbps, 600000);
}

TEST(Offer, HasNoGpuDirectOnlyAtTheLevelsThatNcclReadsAsOff) {
  auto gpu_direct_at = [](const char* level) {
    return choose_offer(host_with_four_ports(true).rdma_ports, Settings(), lookup_in({{"NCCL_NET_GDR_LEVEL", level}}))
        .gpu_direct;
  };
  for (const char* level : {"0", "0x0", "LOC"}) EXPECT_FALSE(gpu_direct_at(level)) << level;
  for (const char* level : {"", "1", "0x2", "PHB", "loc"}) EXPECT_TRUE(gpu_direct_at(level)) << level;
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
