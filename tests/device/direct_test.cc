// GPUDirect, over a libibverbs whose writes stay invisible to the GPU until they are flushed.

#include <algorithm>
#include <fstream>
#include <iostream>

#include "base/text.h"
#include "tests/device/rig.h"
#include "tests/fake_verbs/control.h"
#include "tests/plugin_rdma/peer_memory.h"
#include "tests/support/temporary_folder.h"

namespace sennit::test {
namespace {

class GpuDirect : public testing::Test {
 protected:
  void SetUp() override { fake_verbs::reset(fake_verbs::roce_devices(1), {.gpu_needs_flush = true}); }
  void TearDown() override {
    pretend_peer_memory(false);
    EXPECT_EQ(fake_verbs::leaks(), "");
  }

  static JobSpec over_verbs(std::string_view hosts, Variables settings = {}) {
    settings["NCCL_IB_DISABLE"] = "0";
    return on_hosts({.size = static_cast<int>(hosts.size()), .settings = std::move(settings)}, hosts);
  }

  static uint64_t staged_bytes() { return fake_cuda::counts().bytes_to_host + fake_cuda::counts().bytes_to_device; }

  static void try_collectives(GpuRank& rank) {
    uint64_t seed = 0;
    for (Kind kind : kAllKinds) {
      ++seed;
      uint64_t count = seed % 3 == 1 ? 90'001 : 10 * seed;
      run_on_device(rank,
                    {.kind = kind, .count = count, .in_place = seed % 2 == 0, .misalignment = seed % 5, .seed = seed});
    }
  }
};

TEST_F(GpuDirect, NothingIsStaged) {
  for (const char* algorithm : {"auto", "ring"}) {
    run_on_gpus(over_verbs("abc", {{"SENNIT_ALGORITHM", algorithm}}), try_collectives);
    EXPECT_EQ(staged_bytes(), 0U);
    EXPECT_GT(fake_cuda::counts().launches, 0U);
    EXPECT_GT(fake_cuda::calls("cuPointerSetAttribute"), 0U);
    EXPECT_GT(fake_verbs::counts().reads.requests, 0U);
  }
}

TEST_F(GpuDirect, WithoutDmaBufItTakesThePeerMemoryModule) {
  for (bool port_has_it : {false, true}) {
    std::vector<fake_verbs::Device> devices = fake_verbs::roce_devices(1);
    devices[0].takes_dma_buffers = port_has_it;
    for (bool loaded : {true, false}) {
      SCOPED_TRACE(text("the {} lacks dma-buf; nvidia_peermem: {}", port_has_it ? "GPU" : "port", loaded));
      pretend_peer_memory(loaded);
      fake_verbs::reset(devices, {.gpu_needs_flush = true});
      run_on_gpus(over_verbs("ab"), [](GpuRank& rank) { run_on_device(rank, {.count = 90'001}); },
                  {.dma_buffers = !port_has_it});
      EXPECT_EQ(staged_bytes() == 0, loaded);
      EXPECT_EQ(fake_cuda::calls("cuMemGetHandleForAddressRange"), 0U);
    }
  }
}

TEST_F(GpuDirect, WithBothThePeerMemoryModuleComesFirst) {
  pretend_peer_memory(true);
  for (bool port_takes_it : {true, false}) {
    std::vector<fake_verbs::Device> devices = fake_verbs::roce_devices(1);
    devices[0].takes_peer_memory = port_takes_it;
    fake_verbs::reset(devices, {.gpu_needs_flush = true});
    run_on_gpus(over_verbs("ab"), [](GpuRank& rank) { run_on_device(rank, {.count = 90'001}); });
    EXPECT_EQ(staged_bytes(), 0U);
    EXPECT_EQ(fake_cuda::calls("cuMemGetHandleForAddressRange") == 0, port_takes_it);
  }
}

TEST_F(GpuDirect, AGpuThatOrdersWritesItselfGetsNoFlush) {
  fake_verbs::set_options({.gpu_needs_flush = false});
  run_on_gpus(over_verbs("ab"), try_collectives, {.orders_rdma_writes = true});
  EXPECT_EQ(staged_bytes(), 0U);
  EXPECT_EQ(fake_verbs::counts().reads.requests, 0U);
}

TEST_F(GpuDirect, PeersOnOneHostOrWithoutItAreStagedBesideTheOthers) {
  JobSpec spec = over_verbs("aabcd");
  spec.settings_of_rank[4]["NCCL_IB_DISABLE"] = "1";
  run_on_gpus(spec, try_collectives);
  EXPECT_GT(staged_bytes(), 0U);
  EXPECT_GT(fake_verbs::counts().reads.requests, 0U);
}

TEST_F(GpuDirect, NcclsSettingTurnsItOff) {
  for (const char* level : {"0", "LOC"}) {
    run_on_gpus(over_verbs("ab", {{"NCCL_NET_GDR_LEVEL", level}}), [](GpuRank& rank) {
      run_on_device(rank, {.count = 90'001});
      EXPECT_TRUE(std::ranges::none_of(fake_verbs::regions(), &fake_verbs::RegionView::on_gpu));
    });
    EXPECT_GT(staged_bytes(), 0U);
  }
}

TEST_F(GpuDirect, MemoryThatCannotBeRegisteredIsStagedByItsRankAlone) {
  run_on_gpus(over_verbs("ab"), [](GpuRank& rank) {
    rank.warm_up();
    Numbers numbers(rank, 90'001, rank.rank);
    if (rank.rank == 0) fake_verbs::fail_call("reg_dmabuf_mr", ENOMEM);
    rank.meet();
    must(numbers.sum(rank.stream(), nullptr));
    EXPECT_TRUE(numbers.are_summed());
  });
  EXPECT_GT(staged_bytes(), 0U);
  run_on_gpus(over_verbs("ab"), try_collectives, {.mapped_by_hand = true});
  EXPECT_GT(staged_bytes(), 0U);
}

TEST_F(GpuDirect, AnAllocationIsRegisteredOnceAndAnotherAtItsAddressAnew) {
  run_on_gpus(over_verbs("ab"),
              [](GpuRank& rank) {
                rank.warm_up();
                for (int round = 0; round < 4; ++round) {
                  uint64_t before = fake_verbs::calls("reg_dmabuf_mr");
                  rank.meet();
                  Numbers numbers(rank, 90'001, 0);
                  for (int call = 0; call < 3; ++call) {
                    numbers.set(rank.rank);
                    must(numbers.sum(rank.stream(), nullptr));
                    EXPECT_TRUE(numbers.are_summed());
                  }
                  rank.meet();
                  EXPECT_EQ(fake_verbs::calls("reg_dmabuf_mr"), before + 2);
                  // Each rank has two arenas and this buffer.
                  EXPECT_EQ(std::ranges::count(fake_verbs::regions(), true, &fake_verbs::RegionView::on_gpu), 6);
                  rank.meet();
                }
              },
              {.reuses_addresses = true});
  EXPECT_EQ(staged_bytes(), 0U);
}

TEST_F(GpuDirect, AfterAnAbortNoWriteLands) {
  fake_verbs::set_options({});
  run_on_gpus(over_verbs("ab"), [](GpuRank& rank) {
    rank.warm_up();
    Numbers numbers(rank, 4 * kMiB, rank.rank);
    uint64_t before = fake_verbs::counts().writes.requests + fake_verbs::counts().writes_with_immediate.requests;
    sennit_request* request = numbers.start_sum(rank.stream());
    EXPECT_TRUE(eventually([&] {
      return fake_verbs::counts().writes.requests + fake_verbs::counts().writes_with_immediate.requests > before + 10;
    }));
    must(sennit_group_abort(rank.group, "enough"));
    sennit_wait(request);
    numbers.set(-5);
    rank.meet();
    EXPECT_TRUE(numbers.are(-5, 1));
  });
}

// The buses of four cards, named for their distance from the first two GPUs.
enum Card : uint8_t { kPix = 0x30, kPxb = 0x40, kPhb = 0x50, kSys = 0x90 };

std::string bus_id(int bus) { return text("0000:{:02x}:00.0", bus); }

// As hwloc's XML.
std::string machine_with_four_cards() {
  auto object = [](const std::string& attributes, const std::string& inside = "") {
    return text("<object {}>\n{}</object>\n", attributes, inside);
  };
  auto function = [&](int bus, const char* kind) {
    return object(text(R"(type="PCIDev" pci_busid="{}" pci_type="{} [0000:0000] 00")", bus_id(bus), kind));
  };
  auto gpu = [&](int ordinal) { return function(0x1b + ordinal, "0302 [10de:2330]"); };
  auto card = [&](Card bus) { return function(bus, "0207 [15b3:1021]"); };
  int bridges = 0;
  auto bridge = [&](const std::string& below) {
    return object(text(R"(type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[00-ff]" pci_busid="{}" )"
                       R"(pci_type="0604 [1000:c030] [0000:0000] 00")",
                       bus_id(++bridges)),
                  below);
  };
  auto sets = [](int mask) {
    return text(R"(cpuset="{0:#x}" complete_cpuset="{0:#x}" nodeset="{0:#x}" complete_nodeset="{0:#x}")", mask);
  };
  auto package = [&](int index, const std::string& root_ports) {
    auto part = [&](const char* type) { return text(R"(type="{}" os_index="{}" {})", type, index, sets(1 << index)); };
    std::string host_bridge =
        object(R"(type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[00-ff]")", root_ports);
    return object(part("Package"), object(part("NUMANode")) + object(part("PU")) + host_bridge);
  };
  // A switch is a bridge above one bridge for each slot.
  std::string inner_switch = bridge(bridge(card(kPxb)));
  std::string outer_switch = bridge(bridge(gpu(0)) + bridge(gpu(1)) + bridge(card(kPix)) + bridge(inner_switch));
  std::string packages = package(0, bridge(outer_switch) + bridge(card(kPhb))) + package(1, bridge(card(kSys)));
  return text(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n"
      "<topology version=\"2.0\">\n{}</topology>\n",
      object(R"(type="Machine" os_index="0" )" + sets(3), packages));
}

// The machine's map is loaded once, so this needs a process of its own.
class GpuDirectDeathTest : public GpuDirect {
 protected:
  // Such a process reports no failure by itself, so they are written to standard error.
  static bool distances_decide() {
    struct Row {
      std::vector<Card> cards;
      const char* level;
      bool direct;
    };
    const std::vector<Row> rows = {{{kPix}, "PIX", true}, {{kPxb}, "PIX", false},   {{kPxb}, "", true},
                                   {{kPhb}, "", false},   {{kPhb}, "PHB", true},    {{kSys}, "PHB", false},
                                   {{kSys}, "SYS", true}, {{kPhb, kPix}, "", false}};
    TemporaryFolder folder;
    std::ofstream(folder / "machine.xml") << machine_with_four_cards();
    ScopedEnvironment machine({{"HWLOC_XMLFILE", folder / "machine.xml"}});
    for (const auto& [cards, level, direct] : rows) {
      std::vector<fake_verbs::Device> devices = fake_verbs::roce_devices(static_cast<int>(cards.size()));
      for (size_t i = 0; i < cards.size(); ++i) {
        devices[i].sysfs_path = folder / bus_id(cards[i]);
        std::filesystem::create_directories(devices[i].sysfs_path + "/device");
      }
      fake_verbs::reset(devices, {.gpu_needs_flush = true});
      run_on_gpus(over_verbs("ab", {{"NCCL_NET_GDR_LEVEL", level}}),
                  [](GpuRank& rank) { run_on_device(rank, {.count = 90'001}); });
      EXPECT_EQ(staged_bytes() == 0, direct) << "the card at " << bus_id(cards[0]) << " under '" << level << "'";
    }
    const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
    for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
    return result.Passed();
  }
};

TEST_F(GpuDirectDeathTest, ItNeedsEveryPortOfTheRankWithinNcclsLevel) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(_exit(distances_decide() ? 0 : 1), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace sennit::test
