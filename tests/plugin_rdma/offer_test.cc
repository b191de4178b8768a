// What NCCL is shown on a host with RDMA ports, and what the log says of it.

#include "tests/contract/rig/logger.h"
#include "tests/contract/rig/member.h"
#include "tests/plugin_rdma/fake_host.h"

namespace contract {
namespace {

constexpr int kPortMbps = 100000;

class Offer : public OnFakeHost {};

void expect_collnet_left_out(int version) {
  Library library;
  CollTable coll(library, version);
  void* context = kStalePointer;
  EXPECT_NE(coll.init(&context, 1), kSuccess);
  EXPECT_TRUE(context == nullptr || !coll.has_contexts());
  EXPECT_TRUE(list_devices(coll).empty());
}

void expect_host_memory_with_collnet(Communicator& communicator, int count) {
  std::vector<Properties> devices = list_devices(communicator.net());
  EXPECT_TRUE(devices == list_devices(communicator.coll()));
  ASSERT_EQ(devices.size(), count);
  for (const Properties& device : devices) {
    EXPECT_EQ(device.memories, kHostMemory);
    EXPECT_EQ(device.speed, 2 * kPortMbps / count);
  }
  Listener listener = communicator.listen(communicator.coll());
  Member(communicator, listener, {listener.handle}, 0).expect_all_reduce(100);
}

TEST_F(Offer, GpuDirectListsEveryPortAndLeavesCollNetOut) {
  run_on({.settings = {"SENNIT_NCCL_DEVICES=5"}}, [] {
    for (int version = kOldestNet; version <= kNewestNet; ++version) {
      Communicator communicator(version, Communicator::kNetOnly);
      expect_collnet_left_out(version);
      std::vector<Properties> devices = list_devices(communicator.net());
      ASSERT_EQ(devices.size(), 2U);
      EXPECT_NE(devices[0].guid, devices[1].guid);
      for (size_t index = 0; index < devices.size(); ++index) {
        EXPECT_EQ(devices[index].name, "sennit" + std::to_string(index));
        EXPECT_EQ(devices[index].memories, kHostMemory | kCudaMemory | kDmaBufMemory);
        EXPECT_EQ(devices[index].speed, kPortMbps);
        EXPECT_EQ(devices[index].port, 1);
      }
      EXPECT_TRUE(communicator.net().has_reg_mr_dma_buf());
    }
    EXPECT_TRUE(logged("verbs on fake0:1, fake1:1, with TCP on lo standing by, as 2 x 100000 Mb/s with GPUDirect"));
    EXPECT_TRUE(logged("CollNet is left out, because it would turn GPUDirect off"));
    EXPECT_FALSE(warned(""));
  });
}

TEST_F(Offer, OnlyTheWaysThatWorkAreAdvertisedAndTaken) {
  for (Memory kind : {kCudaMemory, kDmaBufMemory}) {
    run_on({kind == kCudaMemory ? Gpu::kPeerMemory : Gpu::kDmaBuf}, [&] {
      Communicator communicator(kNewestNet, Communicator::kNetOnly);
      EXPECT_EQ(list_devices(communicator.net()).at(0).memories, kHostMemory | kind);
      Pair pair(communicator, 0, 0);
      EXPECT_EQ(result_of([&] { Area(pair.in(), kind, kMiB); }), kSuccess);
      EXPECT_EQ(result_of([&] { Area(pair.in(), kind == kCudaMemory ? kDmaBufMemory : kCudaMemory, kMiB); }),
                kInvalidArgument);
    });
  }
}

TEST_F(Offer, AUserWhoEnabledCollNetIsWarned) {
  run_on({.settings = {"NCCL_COLLNET_ENABLE=1"}}, [] {
    Communicator communicator(kNewestNet, Communicator::kNetOnly);
    EXPECT_TRUE(warned("CollNet is left out, because it would turn GPUDirect off; SENNIT_COLLNET=on"));
  });
}

TEST_F(Offer, WithNoGpuDirectToLoseCollNetStays) {
  for (const FakeHost& host : {FakeHost{Gpu::kNone}, FakeHost{.settings = {"NCCL_NET_GDR_LEVEL=LOC"}}}) {
    run_on(host, [] {
      Communicator communicator(kNewestNet);
      expect_host_memory_with_collnet(communicator, 1);
      EXPECT_FALSE(logged("CollNet is left out") || logged("given up") || logged("Mb/s with GPUDirect"));
    });
  }
}

TEST_F(Offer, AskingForCollNetGivesUpGpuDirectAndSaysSo) {
  for (bool enabled : {true, false}) {
    run_on({.settings = {"SENNIT_COLLNET=on", "SENNIT_NCCL_DEVICES=4",
                         enabled ? "NCCL_COLLNET_ENABLE=1" : "NCCL_COLLNET_ENABLE=0"}},
           [&] {
             Communicator communicator(kNewestNet);
             expect_host_memory_with_collnet(communicator, 4);
             EXPECT_TRUE(logged("GPUDirect is given up"));
             EXPECT_EQ(warned("GPUDirect is given up"), !enabled);
             Pair pair(communicator, 0, 3);
             EXPECT_EQ(result_of([&] { Area(pair.out(), kCudaMemory, kMiB); }), kInvalidArgument);
           });
  }
}

TEST_F(Offer, CollNetCanBeLeftOutAnywhere) {
  run_on({.settings = {"SENNIT_COLLNET=off"}, .devices = {}}, [] {
    Communicator communicator(kNewestNet, Communicator::kNetOnly);
    expect_collnet_left_out(kNewestNet);
    expect_net_works(communicator);
    EXPECT_TRUE(logged("CollNet is left out, because SENNIT_COLLNET=off"));
  });
}

TEST_F(Offer, TheEnvPluginEnablesOnlyACollNetThatIsThere) {
  for (bool asked : {false, true}) {
    run_on({.settings = {asked ? "SENNIT_COLLNET=on" : "SENNIT_COLLNET=auto"}}, [&] {
      Library library;
      Table env(library, "ncclEnvPlugin", 1);
      EXPECT_NE(env.call<const char*>(3, "NCCL_NET_PLUGIN"), nullptr);
      EXPECT_STREQ(env.call<const char*>(3, "NCCL_COLLNET_ENABLE"), asked ? "1" : nullptr);
    });
  }
}

// A failed init alone would let NCCL go on over its sockets.
TEST_F(Offer, DemandingVerbsWithoutAPortFailsEveryConnection) {
  run_on({.settings = {"SENNIT_TRANSPORT=verbs"}, .devices = {}}, [] {
    for (int version : {kOldestNet, kNewestNet}) {
      Communicator communicator(version);
      EXPECT_EQ(result_of([&] { communicator.listen(communicator.net()); }), kInvalidArgument);
    }
    EXPECT_TRUE(warned("will fail NCCL's connections") && warned("listen failed: SENNIT_TRANSPORT=verbs, but"));
  });
  run_on({.settings = {"SENNIT_TRANSPORT=verbs", "NCCL_NET=sennit"}, .devices = {}}, [] {
    EXPECT_NE(result_of([] { Communicator communicator(kNewestNet); }), kSuccess);
    EXPECT_TRUE(warned("no usable RDMA port"));
  });
}

}  // namespace
}  // namespace contract
