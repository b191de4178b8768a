// init, finalize and the device list, on every version.

#include <algorithm>
#include <set>

#include "tests/contract/rig/connection.h"
#include "tests/contract/rig/logger.h"
#include "tests/contract/rig/member.h"
#include "tests/contract/rig/suites.h"

namespace contract {
namespace {

// The fields that an older version has, with the others at their defaults.
Properties as_seen_by(int version, Properties device) {
  if (version < 12) device.rail = device.plane = 0;
  if (version < 11) device.max_multi_request = 0;
  if (version < 9) {
    device.force_flush = 0;
    device.merged_devices.clear();
    device.max_p2p_bytes = device.max_coll_bytes = 0;
  }
  if (version < 8) device.global_registration = 0;
  if (version < 7) device.device_type = device.device_version = 0;
  return device;
}

TEST_P(Devices, Case02_PropertiesLieAtNcclsOffsets) {
  run_alone([] {
    Communicator communicator(version());
    std::vector<Properties> expected = list_devices(Communicator(kNewestNet).net());
    for (Properties& device : expected) device = as_seen_by(version(), device);
    EXPECT_TRUE(list_devices(communicator.net()) == expected);
    EXPECT_TRUE(list_devices(communicator.coll()) == expected);
  });
}

// A byte that keeps two different fillings was not set.
void expect_every_field_set(const DeviceTable& table, int device) {
  size_t bytes = properties_bytes(table.version());
  std::array<Buffer, 2> copies = {Buffer(bytes), Buffer(bytes)};
  scrub(copies[1].all());
  for (const Buffer& copy : copies) check("getProperties", table.get_properties(device, copy.data()));
  auto is_padding = [&](size_t offset) {
    if (table.version() == 8) return offset >= 60;
    if (table.version() == 12) return offset >= 100 && offset < 104;
    return (offset >= 84 && offset < 88) || offset >= 108;
  };
  for (size_t offset = 0; offset < bytes; ++offset) {
    bool kept = copies[0].all()[offset] == std::byte{0} && scrubbed(copies[1].part(offset, 1));
    EXPECT_TRUE(!kept || is_padding(offset)) << "byte " << offset << " is not set";
  }
}

void expect_in_range(const DeviceTable& table, int index, const Properties& device) {
  constexpr int kLeastSpeedForCollNet = 960;
  constexpr size_t kMostBytes = size_t{1} << 40;
  EXPECT_FALSE(device.name.empty() || device.name == "lo") << "NCCL merges devices of equal names, its own included";
  EXPECT_TRUE(over_verbs() || device.pci_path.empty()) << "loopback is not on a PCI bus";
  EXPECT_TRUE((device.memories & kHostMemory) != 0 && device.memories < 8) << device.memories;
  EXPECT_TRUE((device.memories & kDmaBufMemory) == 0 || table.has_reg_mr_dma_buf());
  EXPECT_GE(device.speed, kLeastSpeedForCollNet);
  EXPECT_GE(device.port, 0);
  EXPECT_TRUE(device.latency >= 0 && device.latency < 1e6) << device.latency;
  EXPECT_GE(device.max_comms, 1024);
  EXPECT_TRUE(device.max_recvs >= 1 && device.max_recvs <= 8) << device.max_recvs;
  EXPECT_TRUE(device.device_type == 0 && device.device_version == 0);
  EXPECT_TRUE(device.global_registration == 0 && device.force_flush == 0);
  if (table.version() < 9) return;
  EXPECT_TRUE(device.merged_devices == std::vector{index});
  EXPECT_TRUE(device.max_p2p_bytes >= 1024 * kMiB && device.max_p2p_bytes <= kMostBytes) << device.max_p2p_bytes;
  // test reports sizes as int, and NCCL cuts a registered buffer at this size whatever its type.
  EXPECT_TRUE(device.max_coll_bytes > 0 && device.max_coll_bytes < 2048 * kMiB && device.max_coll_bytes % 8 == 0);
  EXPECT_TRUE(table.version() < 11 || device.max_multi_request == 1);
  EXPECT_TRUE(table.version() < 12 || (device.rail == -1 && device.plane == -1)) << "loopback is on no rail";
}

void expect_sound_properties(const DeviceTable& table) {
  std::vector<Properties> devices = list_devices(table);
  int count = static_cast<int>(devices.size());
  std::set<std::string> names;
  for (int index = 0; index < count; ++index) {
    expect_every_field_set(table, index);
    expect_in_range(table, index, devices[index]);
    EXPECT_TRUE(names.insert(devices[index].name).second) << devices[index].name << " is listed twice";
  }
  Buffer raw(properties_bytes(table.version()));
  for (int index : {-1, count, kStaleInt}) EXPECT_NE(table.get_properties(index, raw.data()), kSuccess) << index;
}

TEST_P(Devices, Case03_PropertiesAreCompleteAndInRange) {
  auto body = [] {
    Communicator communicator(version());
    expect_sound_properties(communicator.net());
    expect_sound_properties(communicator.coll());
  };
  run_alone(body);
  run_alone(body, Job().with("SENNIT_NCCL_DEVICES=8"));
}

TEST_P(Devices, Case04_NetAndCollNetListTheSameDevicesForGood) {
  auto body = [] {
    std::vector<Properties> first = list_devices(Communicator(version()).net());
    for (int round = 0; round < 2; ++round) {
      Communicator communicator(version());
      EXPECT_TRUE(list_devices(communicator.net()) == first);
      EXPECT_TRUE(list_devices(communicator.coll()) == first);
    }
  };
  run_alone(body);
  run_alone(body, Job().with("SENNIT_NCCL_DEVICES=8"));
}

void expect_everything_works(Communicator& communicator) {
  expect_net_works(communicator);
  Listener listener = communicator.listen(communicator.coll());
  Member(communicator, listener, {listener.handle}, 0).expect_all_reduce(100);
}

// Before v11 there are no contexts, and this comes down to calling init again.
TEST_P(Devices, Case05_ContextsEndInAnyOrder) {
  run_alone([] {
    constexpr std::array<uint64_t, 3> kIds = {7, 7, ~uint64_t{0}};
    std::array<size_t, 3> order = {0, 1, 2};
    do {
      std::array<std::optional<Communicator>, 3> communicators;
      for (size_t i : {0, 1, 2}) communicators.at(i).emplace(version(), kIds.at(i));
      for (size_t ending : order) {
        communicators.at(ending)->finalize_net();
        for (size_t other : order) {
          if (other != ending && communicators.at(other)) expect_everything_works(*communicators.at(other));
        }
        communicators.at(ending).reset();
      }
    } while (std::ranges::next_permutation(order).found);
  });
}

// Where verbs is demanded and NCCL would fall back to another net, sennit fails its connections instead of its init.
Job with_bad(const std::string& setting) { return scaled(Job(), Job().with("NCCL_NET=sennit")).with(setting); }

void expect_init_fails(int version) {
  Library library;
  NetTable net(library, version);
  CollTable coll(library, version);
  std::array<void*, 2> contexts = {kStalePointer, kStalePointer};
  EXPECT_NE(net.init(contexts.data(), 1, -1), kSuccess);
  EXPECT_NE(coll.init(&contexts[1], 1), kSuccess);
  for (void* context : contexts) EXPECT_TRUE(context == nullptr || context == kStalePointer);
  // NCCL 2.28.3 to 2.29.3 do this.
  EXPECT_EQ(net.finalize(nullptr), kSuccess);
  EXPECT_EQ(coll.finalize(nullptr), kSuccess);
}

TEST_P(Devices, Case06_InitFailsCleanlyWithoutADevice) {
  auto body = [] {
    expect_init_fails(version());
    EXPECT_TRUE(logged("no-such-nic7"));
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    Communicator communicator(version());
    EXPECT_EQ(communicator.net().finalize(nullptr), kSuccess);
    EXPECT_EQ(communicator.coll().finalize(nullptr), kSuccess);
    expect_everything_works(communicator);
  };
  run_alone(body, with_bad("NCCL_SOCKET_IFNAME=no-such-nic7"));
}

TEST_P(Devices, Case46_OutsideTextReachesTheLoggerAsText) {
  for (const char* variable : {"NCCL_SOCKET_IFNAME", "SENNIT_TRANSPORT"}) {
    auto body = [] {
      expect_init_fails(version());
      EXPECT_TRUE(logged("%s%n%d{}"));
    };
    run_alone(body, with_bad(std::string(variable) + "=%s%n%d{}"));
  }
}

}  // namespace
}  // namespace contract
