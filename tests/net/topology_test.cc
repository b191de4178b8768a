#include "net/topology/topology.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <linux/mempolicy.h>
#include <net/if.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "base/split.h"
#include "net/topology/cores.h"
#include "net/topology/nics.h"
#include "tests/support/fails_with.h"

namespace sennit::net {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kRunning = IFF_UP | IFF_RUNNING;

InterfaceAddress entry(const std::string& label, const std::string& address, unsigned flags = kRunning) {
  IpAddress parsed{.v6 = address.find(':') != std::string::npos};
  EXPECT_EQ(inet_pton(parsed.family(), address.c_str(), parsed.bytes.data()), 1);
  return {label, flags, parsed};
}

std::string selected(const std::string& names, AddressFamily family = AddressFamily::kAny) {
  const std::vector all = {entry("lo", "127.0.0.1"),         entry("eth1", "10.0.0.1"), entry("eth10", "10.0.1.1"),
                           entry("ib0", "fd00::1"),          entry("veth7", "fe80::1"), entry("usb0", "169.254.0.2"),
                           entry("eth2", "10.0.2.1", IFF_UP)};
  Settings settings;
  settings.socket_ifname = names;
  settings.socket_family = family;
  std::string labels;
  for (const InterfaceAddress& chosen : select_addresses(all, settings)) append_listed(labels, chosen.label, " ");
  return labels;
}

TEST(Interfaces, FollowNcclsSettings) {
  EXPECT_EQ(selected(""), "eth1 eth10 ib0");
  EXPECT_EQ(selected("eth1"), "eth1 eth10");
  EXPECT_EQ(selected("=eth1"), "eth1");
  EXPECT_EQ(selected("=ib0,,eth10:3"), "eth10 ib0");
  EXPECT_EQ(selected("^eth1"), "ib0");
  EXPECT_EQ(selected("^=eth1"), "eth10 ib0");
  EXPECT_EQ(selected("x"), "eth1 eth10 ib0");
  EXPECT_EQ(selected("", AddressFamily::kIpv4), "eth1 eth10");
  EXPECT_EQ(selected("", AddressFamily::kIpv6), "ib0");
}

TEST(Interfaces, KeepLoopbackOnlyIfNamedOrAlone) {
  EXPECT_EQ(selected("lo,ib"), "lo ib0");
  EXPECT_EQ(selected("^eth,ib"), "lo");
}

TEST(Interfaces, AnUnmatchedNameListsWhatExists) {
  for (const char* name : {"wlan", "=eth", "eth2", "veth"}) {
    EXPECT_TRUE(test::fails_with(
        [&] { selected(name); }, Fault::kInvalidArgument,
        {"NCCL_SOCKET_IFNAME", name, "eth1 (10.0.0.1)", "eth2 (10.0.2.1, down)", "veth7 (fe80::1, link-local)"}));
  }
  EXPECT_TRUE(test::fails_with([] { selected("ib", AddressFamily::kIpv4); }, Fault::kInvalidArgument, {"AF_INET "}));
  EXPECT_TRUE(test::fails_with([] { select_addresses({}, {}); }, Fault::kSystem, {"ip link set lo up"}));
}

cpu_set_t own_mask() {
  cpu_set_t mask;
  EXPECT_EQ(sched_getaffinity(0, sizeof mask, &mask), 0);
  return mask;
}

// A made-up machine: proc/, sys/ and hwloc's description of it.
class MadeUpHost : public testing::Test {
 protected:
  MadeUpHost() {
    std::string pattern = fs::temp_directory_path() / "sennit-machine-XXXXXX";
    root_ = fs::canonical(mkdtemp(pattern.data()));
  }
  ~MadeUpHost() override { fs::remove_all(root_); }

  void write(const std::string& path, const std::string& content) const {
    fs::create_directories(fs::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << content << '\n';
  }

  void link(const std::string& path, const std::string& target) const {
    fs::create_directories(fs::path(root_ + path).parent_path());
    fs::create_directories(root_ + target);
    fs::create_symlink(root_ + target, root_ + path);
  }

  void add_virtual(const std::string& name, int speed, const std::string& lower = "") const {
    write("/sys/class/net/" + name + "/speed", std::to_string(speed));
    if (!lower.empty()) link("/sys/class/net/" + name + "/lower_" + lower, "/sys/class/net/" + lower);
  }

  // Returns the PCI path.
  std::string add_card(const std::string& name, int speed, const std::string& bus_id, int node,
                       const std::string& below = "") const {
    std::string function = "/sys/devices/pci0000:00/0000:00:01.0/" + bus_id;
    add_virtual(name, speed);
    write(function + "/numa_node", std::to_string(node));
    link(function + "/subsystem", "/sys/bus/pci");
    link("/sys/bus/pci/devices/" + bus_id, function);
    link("/sys/class/net/" + name + "/device", function + below);
    return root_ + function;
  }

  // Node 0 has core 0 and node 1 has core 1, with the interface "fast" at 0000:3b:00.0 beside it.
  static Locality::Source two_nodes() {
    auto sets = [](int bits) {
      return text(R"(cpuset="0x{0}" complete_cpuset="0x{0}" nodeset="0x{0}" complete_nodeset="0x{0}")", bits);
    };
    auto package = [&](int index, const char* devices) {
      return text(R"(<object type="Package" os_index="{0}" {1}><object type="NUMANode" os_index="{0}" {1}/>)"
                  R"(<object type="PU" os_index="{0}" {1}/>{2}</object>)",
                  index, sets(1 << index), devices);
    };
    const char* card = R"(<object type="PCIDev" pci_busid="0000:3b:00.0" pci_type="0200 [15b3:101b] [15b3:0007] 00">)"
                       R"(<object type="OSDev" name="fast" osdev_type="2"/></object>)";
    return {.xml = text("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n"
                        R"(<topology version="2.0"><object type="Machine" os_index="0" {} allowed_cpuset="0x3" )"
                        R"(allowed_nodeset="0x3">{}{}</object></topology>)",
                        sets(3), package(0, ""), package(1, card))};
  }

  std::vector<Nic> ranked(const std::vector<InterfaceAddress>& addresses,
                          const Locality::Source& source = {"libabsent.so", ""}) const {
    Locality locality(source);
    return rank_nics(addresses, root_, [&]() -> const Locality& { return locality; });
  }

  static std::string names(const std::vector<Nic>& nics) {
    std::string all;
    for (const Nic& nic : nics) append_listed(all, nic.name + (nic.doubtful ? "?" : ""), " ");
    return all;
  }

  std::string root_;
};

TEST_F(MadeUpHost, RanksByEvidenceWhateverTheNames) {
  add_card("docker0", 100'000, "0000:3b:00.0", 0);
  add_card("office", 1000, "0000:02:00.0", 0);
  add_virtual("pod", 10'000);
  add_virtual("eth0", 400'000, "pod");
  write("/sys/class/net/eth0/bridge/stp_state", "0");
  add_virtual("ib1", 10'000);
  write("/sys/class/net/ib1/tun_flags", "0x1002");
  write("/proc/net/route", "Iface\tDestination\noffice\t00000000\t0100000A\t0003\t0\t0\t0\t00000000\t0\t0\t0");
  std::vector nics =
      ranked({entry("lo", "127.0.0.1"), entry("ib0", "10.0.0.1", kRunning | IFF_NOARP), entry("ib1", "10.0.5.1"),
              entry("eth0", "10.0.1.1"), entry("pod", "10.0.2.1"), entry("office", "10.0.3.1"),
              entry("docker0", "10.0.4.1"), entry("docker0:1", "10.0.4.2")});
  EXPECT_EQ(names(nics), "docker0 office pod eth0? ib1? ib0? lo");
  EXPECT_EQ(nics.front().addresses.size(), 2);
  EXPECT_TRUE(nics.back().loopback);
}

TEST_F(MadeUpHost, ADefaultRouteOfEitherFamilyBreaksTies) {
  std::vector addresses = {entry("a", "10.0.0.1"), entry("b", "10.0.1.1")};
  EXPECT_EQ(names(ranked(addresses)), "a b");
  write("/proc/net/ipv6_route", "fd00 40 0 00 0 100 1 0 1 a\n0 00 0 00 fe80 400 1 0 3 b");
  EXPECT_EQ(names(ranked(addresses)), "b a");
  write("/proc/net/ipv6_route", "");
  write("/proc/net/route", "a 0000000A 0 1 0 0 0 00FFFFFF 0 0 0\nb 00000000 0101000A 3 0 0 0 00000000 0 0 0");
  EXPECT_EQ(names(ranked(addresses)), "b a");
}

TEST_F(MadeUpHost, WaitsOnlyForASoundInterfaceThatHasNoSubstitute) {
  write("/sys/class/net/bridge/bridge/stp_state", "0");
  InterfaceAddress down = entry("a", "10.0.0.1", IFF_UP);
  auto awaited = [&](const std::vector<InterfaceAddress>& all) { return interface_to_wait_for(all, root_); };
  EXPECT_EQ(awaited({entry("lo", "127.0.0.1"), entry("bridge", "10.0.1.1"), down}), "a");
  EXPECT_EQ(awaited({down, entry("b", "10.0.1.1")}), "");
  EXPECT_EQ(awaited({entry("bridge", "10.0.1.1", IFF_UP)}), "");
}

TEST_F(MadeUpHost, FindsTheDeviceBelowVlansBondsAndVirtioWithoutHwloc) {
  std::string bonded = add_card("port", 25'000, "0000:3b:00.1", 1);
  std::string virtio = add_card("guest", -1, "0000:00:03.0", -1, "/virtio2");
  add_virtual("bond", 50'000, "port");
  add_virtual("bond.7", 50'000, "bond");
  std::vector nics = ranked({entry("guest", "10.0.0.1"), entry("bond.7", "10.0.1.1")});
  ASSERT_EQ(names(nics), "bond.7 guest");
  EXPECT_EQ(std::tuple(nics[0].pci_path, nics[0].numa_node, nics[0].speed_mbps), std::tuple(bonded, 1, 50'000));
  EXPECT_EQ(std::tuple(nics[1].pci_path, nics[1].numa_node, nics[1].speed_mbps), std::tuple(virtio, -1, 0));
}

TEST_F(MadeUpHost, TakesThePlaceOfANicFromHwloc) {
  std::string path = add_card("fast", 100'000, "0000:3b:00.0", -1);
  Nic nic = ranked({entry("fast", "10.0.0.1")}, two_nodes()).at(0);
  EXPECT_EQ(nic.pci_path, path);
  EXPECT_EQ(nic.numa_node, 1);
}

TEST_F(MadeUpHost, BindsAThreadOnlyWithinItsMask) {
  cpu_set_t inherited = own_mask();
  if (!CPU_ISSET(0, &inherited) || !CPU_ISSET(1, &inherited)) GTEST_SKIP() << "needs cores 0 and 1";
  Locality locality(two_nodes());
  std::thread([&] {
    for (int node : {1, 0, 9, -1}) {
      locality.bind_thread(node);
      cpu_set_t mask = own_mask();
      EXPECT_TRUE(CPU_COUNT(&mask) == 1 && CPU_ISSET(1, &mask)) << node;
    }
    EXPECT_EQ(cores_in_mask(), 1);
  }).join();
  cpu_set_t after = own_mask();
  EXPECT_TRUE(CPU_EQUAL(&inherited, &after));
}

TEST_F(MadeUpHost, PrefersANodeForMemoryWithoutInsisting) {
  size_t page = getpagesize();
  void* memory = mmap(nullptr, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  Locality(two_nodes()).bind_memory(memory, page, 0);
  int policy = -1;
  bool known = syscall(SYS_get_mempolicy, &policy, nullptr, 0, memory, MPOL_F_ADDR) == 0;
  munmap(memory, page);
  if (!known) GTEST_SKIP() << "memory policies are not available here";
  EXPECT_NE(policy, MPOL_DEFAULT);
  EXPECT_NE(policy, MPOL_BIND);
}

TEST_F(MadeUpHost, TheTightestQuotaOfACgroupV2AndItsAncestorsCounts) {
  write("/proc/self/mountinfo", "30 23 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw");
  write("/proc/self/cgroup", "0::/pod/task");
  write("/sys/fs/cgroup/pod/task/cpu.max", "max 100000");
  EXPECT_EQ(cores_in_quota(root_), std::nullopt);
  write("/sys/fs/cgroup/pod/cpu.max", "350000 100000");
  EXPECT_EQ(cores_in_quota(root_), 3);
  write("/sys/fs/cgroup/pod/task/cpu.max", "20000 100000");
  EXPECT_EQ(cores_in_quota(root_), 1);
}

TEST_F(MadeUpHost, ReadsACgroupV1ThatIsMountedFromItsMiddle) {
  write("/proc/self/mountinfo",
        "40 23 0:33 /docker/f0 /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
        "41 23 0:34 /docker/f0 /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct");
  write("/proc/self/cgroup", "5:cpuset:/docker/f0/other\n4:cpu,cpuacct:/docker/f0/job\n0::/");
  for (auto [folder, quota] : {std::pair{"", "-1"}, {"/job", "200000"}, {"/other", "50000"}}) {
    write(text("/sys/fs/cgroup/cpu,cpuacct{}/cpu.cfs_quota_us", folder), quota);
    write(text("/sys/fs/cgroup/cpu,cpuacct{}/cpu.cfs_period_us", folder), "50000");
  }
  EXPECT_EQ(cores_in_quota(root_), 4);
}

TEST_F(MadeUpHost, ListsRdmaDevicesWithAnActivePort) {
  EXPECT_TRUE(active_rdma_devices(root_).empty());
  write("/sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN");
  write("/sys/class/infiniband/mlx5_1/ports/1/state", "2: INIT");
  write("/sys/class/infiniband/mlx5_1/ports/2/state", "4: ACTIVE");
  write("/dev/infiniband/rdma_cm", "");
  EXPECT_TRUE(active_rdma_devices(root_).empty()) << "a container without the device files cannot use the port";
  write("/dev/infiniband/uverbs1", "");
  EXPECT_EQ(active_rdma_devices(root_), std::vector<std::string>{"mlx5_1"});
  EXPECT_EQ(active_rdma_devices(root_, "mlx5_1:2"), std::vector<std::string>{"mlx5_1"});
  EXPECT_TRUE(active_rdma_devices(root_, "mlx5_0,mlx5_1:1").empty());
}

TEST(Host, DescribesThisMachineAndLeavesTheMaskAlone) {
  cpu_set_t before = own_mask();
  Host plain = discover_host({});
  cpu_set_t after = own_mask();
  EXPECT_TRUE(CPU_EQUAL(&before, &after));
  EXPECT_TRUE(plain.cores >= 1 && plain.cores <= CPU_COUNT(&before) && plain.cores <= plain.kernel_cores);
  EXPECT_EQ(plain.host_id, plain.machine_id);
  for (const Nic& nic : plain.nics) EXPECT_TRUE(nic.pci_path.empty() || fs::exists(nic.pci_path + "/vendor"));

  Settings settings;
  settings.socket_ifname = "=lo";
  settings.host_id = "elsewhere";
  Host renamed = discover_host(settings);
  EXPECT_EQ(renamed.machine_id, plain.machine_id);
  EXPECT_NE(renamed.host_id, plain.host_id);
  EXPECT_TRUE(renamed.nics.back().loopback);
  EXPECT_EQ(renamed.nics.back().addresses.at(0).prefix, 8);
}

}  // namespace
}  // namespace sennit::net
