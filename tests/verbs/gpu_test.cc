// GPU memory, which faults if the CPU touches it.
#include <unistd.h>

#include "tests/support/fails_with.h"
#include "tests/verbs/rig.h"

namespace sennit::net::test {
namespace {

using sennit::test::fails_with;
using testing::AllOf;
using testing::HasSubstr;
using By = GpuBuffer::By;

// From a's GPU to b's. Returns the message.
std::vector<std::byte> carry(const Pair& pair, GpuBuffer& from, GpuBuffer& to, size_t size) {
  uint32_t id = fresh_id();
  std::vector<std::byte> message = pattern(size, id);
  from.memory.fill(0, message);
  auto& send = send_from(*pair.a, id, from.first(size), from.pinned.get(), true);
  auto& receive = receive_into(*pair.b, id, to.first(to.memory.size()), to.pinned.get(), true);
  EXPECT_TRUE(pair.b->succeeds(receive));
  EXPECT_TRUE(pair.a->succeeds(send));
  EXPECT_EQ(receive.size, size);
  return message;
}

bool arrives(const Pair& pair, GpuBuffer& from, GpuBuffer& to, size_t size) {
  std::vector<std::byte> message = carry(pair, from, to, size);
  return to.memory.read(0, size) == message;
}

// Owns a flush, which may be touched only under the lock.
class Flushing {
 public:
  Flushing(const Station& station, const GpuBuffer& buffer) : station_(station) {
    auto lock = station.endpoint->lock();
    flush_ = station.endpoint->flush_gpu_writes(*station.link, *buffer.pinned, buffer.memory.data());
  }
  ~Flushing() {
    auto lock = station_.endpoint->lock();
    flush_.reset();
  }
  bool ends() const {
    return flush_ && station_.eventually([&] { return flush_->done(); });
  }

 private:
  const Station& station_;
  std::unique_ptr<Flush> flush_;
};

TEST(Gpu, EverySizeGoesFromGpuToGpuHoweverTheEndsAreJoined) {
  const Variables unasked = {{"SENNIT_TRANSPORT", "auto"}};
  const Variables one_host = {{"SENNIT_TRANSPORT", "auto"}, {"NCCL_HOSTID", ""}};
  for (const Variables& variables : {Variables(), unasked, one_host}) {
    for (bool one_endpoint : {false, true}) {
      SCOPED_TRACE(testing::PrintToString(std::pair(variables, one_endpoint)));
      std::shared_ptr<Endpoint> first = endpoint_on("fake0", variables);
      Pair pair(first, one_endpoint ? first : endpoint_on("fake1", variables));
      GpuBuffer from(*pair.a, 3 * kMiB, By::kAddress);
      GpuBuffer to(*pair.b, 3 * kMiB, By::kDmaBuffer);
      for (size_t size : {size_t{1}, size_t{0}, size_t{100}, 64 * kKiB, 64 * kKiB + 1, 3 * kMiB - 1}) {
        EXPECT_TRUE(arrives(pair, from, to, size)) << size;
      }
      EXPECT_TRUE(exchanges(pair, kMiB));
    }
  }
}

TEST(Gpu, HostMemoryAtEitherEndNeedNotBePinnedBeforehand) {
  Pair pair = pair_with({{"SENNIT_TRANSPORT", "auto"}});
  GpuBuffer gpu(*pair.b, kMiB);
  for (size_t size : {size_t{5}, kMiB}) {
    uint32_t id = fresh_id();
    std::vector<std::byte> message = pattern(size, id);
    auto& there = receive_into(*pair.b, id, gpu.first(size), gpu.pinned.get(), true);
    ASSERT_TRUE(pair.a->succeeds(send_from(*pair.a, id, message, nullptr, true)));
    ASSERT_TRUE(pair.b->succeeds(there));
    auto& back = pair.a->receive(id, size, [](Receive& receive) { receive.direct = receive.ordered = true; });
    ASSERT_TRUE(pair.b->succeeds(send_from(*pair.b, id, gpu.first(size), gpu.pinned.get(), true)));
    EXPECT_TRUE(pair.a->gets(back, size));
  }
}

TEST(Gpu, APartOfADmaBufferIsPinnedByItsOffsetAndItsDescriptorMayThenBeClosed) {
  std::vector<fake::Device> devices = fake::roce_devices(2);
  devices[1].takes_peer_memory = false;
  fake::reset(devices);
  Pair pair = pair_with();
  constexpr size_t kOffset = 64 * kKiB + 24;
  fake::GpuMemory gpu(kMiB);
  int descriptor = dup(gpu.descriptor());
  std::shared_ptr<Pinned> pinned = pair.b->endpoint->pin({gpu.data() + kOffset, 1000, true, descriptor, kOffset});
  close(descriptor);
  std::vector<std::byte> message = pattern(900, 1);
  auto& receive = receive_into(*pair.b, 1, {gpu.data() + kOffset + 100, 900}, pinned.get(), true);
  ASSERT_TRUE(pair.a->succeeds(send_from(*pair.a, 1, message, nullptr, true)));
  ASSERT_TRUE(pair.b->succeeds(receive));
  EXPECT_EQ(gpu.read(kOffset + 100, 900), message);
}

TEST(Gpu, MemoryThatCannotBePinnedIsAnErrorThatNamesThePort) {
  std::vector<fake::Device> devices = fake::roce_devices(1);
  devices[0].takes_peer_memory = devices[0].takes_dma_buffers = false;
  fake::reset(devices);
  Station station(endpoint_on("fake0"));
  for (By way : {By::kAddress, By::kDmaBuffer}) {
    EXPECT_TRUE(fails_with([&] { GpuBuffer(station, kMiB, way); }, Fault::kSystem, {"GPU memory", "fake0:1"}));
  }
  Station without(endpoint_on("fake0", {{"SENNIT_TRANSPORT", "auto"}, {"NCCL_IB_DISABLE", "1"}}));
  EXPECT_THROW(GpuBuffer(without, kMiB), Error);
}

TEST(Gpu, PinnedMemoryMayOutliveItsEndpoint) {
  std::optional<Station> station(std::in_place, endpoint_on("fake0"));
  GpuBuffer buffer(*station, kMiB);
  station.reset();
  EXPECT_EQ(fake::regions().size(), 1U);
}

TEST(Gpu, APeerWithoutRdmaFailsTheTransferWithTheCure) {
  for (bool gpu_sends : {true, false}) {
    Pair pair = pair_with({{"SENNIT_TRANSPORT", "auto"}}, {{"SENNIT_TRANSPORT", "auto"}, {"NCCL_IB_DISABLE", "1"}});
    GpuBuffer gpu(*pair.a, 100);
    std::vector<std::byte> host(100);
    auto& send = gpu_sends ? send_from(*pair.a, 1, gpu.first(100), gpu.pinned.get(), true)
                           : send_from(*pair.b, 1, host, nullptr, true);
    auto& receive = gpu_sends ? receive_into(*pair.b, 1, host, nullptr, true)
                              : receive_into(*pair.a, 1, gpu.first(100), gpu.pinned.get(), true);
    EXPECT_THAT((gpu_sends ? pair.a : pair.b)->failure_of(send).error.what(),
                AllOf(HasSubstr("only by RDMA"), HasSubstr("NCCL_NET_GDR_LEVEL")));
    EXPECT_NE((gpu_sends ? pair.b : pair.a)->failure_of(receive).error.fault(), Fault::kInternal);
  }
}

TEST(Gpu, TheFlushReadsThroughEveryPortThatMayHaveWritten) {
  for (const auto& devices : {fake::roce_devices(4), fake::infiniband_devices(4)}) {
    fake::reset(devices, {.gpu_needs_flush = true});
    Pair pair(endpoint_on("fake0,fake1"), endpoint_on("fake2,fake3"));
    GpuBuffer from(*pair.a, 8 * kMiB);
    GpuBuffer to(*pair.b, 8 * kMiB, By::kDmaBuffer);
    ASSERT_TRUE(comes_true([&] {
      std::vector<std::byte> message = carry(pair, from, to, 8 * kMiB);
      EXPECT_FALSE(to.memory.read(0, 8 * kMiB) == message);
      EXPECT_TRUE(Flushing(*pair.b, to).ends());
      EXPECT_TRUE(to.memory.read(0, 8 * kMiB) == message);
      return fake::bytes_from("fake0:1") > kMiB && fake::bytes_from("fake1:1") > kMiB;
    }));
    EXPECT_EQ(std::ranges::count_if(working_pairs(), &fake::QueuePairView::self_connected), 2);
    EXPECT_EQ(fake::counts().failed, 0U);
  }
}

TEST(Gpu, FlushesEndThoughTheyAreManyOrTheirReadsFail) {
  fake::set_options({.gpu_needs_flush = true});
  Pair pair = pair_with();
  GpuBuffer from(*pair.a, 100);
  GpuBuffer to(*pair.b, 100);
  carry(pair, from, to, 100);
  {
    fake::hold("fake1:1");
    std::deque<Flushing> flushes;
    for (int i = 0; i < 300; ++i) flushes.emplace_back(*pair.b, to);
    fake::release();
    EXPECT_TRUE(std::ranges::all_of(flushes, &Flushing::ends));
  }
  fake::fail_completion(fake::Side::kSend, IBV_WC_REM_OP_ERR);
  EXPECT_TRUE(Flushing(*pair.b, to).ends());
  std::vector<std::byte> message = carry(pair, from, to, 100);
  EXPECT_TRUE(Flushing(*pair.b, to).ends());
  EXPECT_EQ(to.memory.read(0, 100), message);
}

TEST(Gpu, AFlushMayBeAbandonedAndItsMemoryReleasedWithoutHarmToTheLink) {
  Log log;
  Pair pair = pair_with();
  GpuBuffer from(*pair.a, 100);
  {
    GpuBuffer to(*pair.b, 100);
    carry(pair, from, to, 100);
    fake::hold("fake1:1");
    Flushing abandoned(*pair.b, to);
  }
  fake::release();
  GpuBuffer to(*pair.b, 100);
  EXPECT_TRUE(arrives(pair, from, to, 100));
  EXPECT_TRUE(Flushing(*pair.b, to).ends());
  EXPECT_THAT(log.warnings(), testing::Not(testing::ContainsRegex("lost the rail|flush")));
}

TEST(Gpu, AMessageWaitsForALostPortRatherThanGoOverTcp) {
  Pair pair = pair_with();
  GpuBuffer from(*pair.a, 4 * kMiB);
  GpuBuffer to(*pair.b, 4 * kMiB);
  ASSERT_TRUE(arrives(pair, from, to, 100));
  fake::hold("fake0:1");
  std::jthread fault([&] {
    EXPECT_TRUE(comes_true([] { return fake::counts().writes.bytes > 100; }));
    fake::take_down("fake0:1");
    fake::release();
    EXPECT_TRUE(comes_true([&] { return route_of(*pair.a).find("tcp") != std::string::npos; }));
    EXPECT_TRUE(exchanges(pair, 8));
    fake::bring_up("fake0:1");
  });
  EXPECT_TRUE(arrives(pair, from, to, 4 * kMiB));
}

TEST(Gpu, AMessageMovesToASparePort) {
  fake::reset(fake::roce_devices(4));
  Pair pair(endpoint_on("fake0,fake1", {}, 1), endpoint_on("fake2,fake3", {}, 1));
  GpuBuffer from(*pair.a, 4 * kMiB, By::kDmaBuffer);
  GpuBuffer to(*pair.b, 4 * kMiB, By::kDmaBuffer);
  ASSERT_TRUE(arrives(pair, from, to, 100));
  fake::hold("fake0:1");
  std::jthread fault([&] {
    EXPECT_TRUE(comes_true([] { return fake::counts().writes.bytes > 100; }));
    fake::take_down("fake2:1");
    fake::release();
  });
  EXPECT_TRUE(arrives(pair, from, to, 4 * kMiB));
}

TEST(Gpu, AMessageFailsWithTheCureIfNoPortComesBack) {
  Pair pair = pair_with({{"SENNIT_TIMEOUT", "2"}});
  GpuBuffer from(*pair.a, 100);
  GpuBuffer to(*pair.b, 100);
  ASSERT_TRUE(arrives(pair, from, to, 100));
  fake::take_down("fake1:1");
  auto& receive = receive_into(*pair.b, 1, to.first(100), to.pinned.get(), true);
  auto& send = send_from(*pair.a, 1, from.first(100), from.pinned.get(), true);
  EXPECT_THAT(pair.a->failure_of(send).error.what(), AllOf(HasSubstr("only by RDMA"), HasSubstr("SENNIT_TIMEOUT")));
  EXPECT_EQ(pair.b->failure_of(receive).error.fault(), Fault::kPeerLost);
}

}  // namespace
}  // namespace sennit::net::test
