// Messages from and to GPU memory, which faults if the CPU touches it.

#include <algorithm>

#include "tests/plugin_rdma/fake_host.h"

namespace contract {
namespace {

constexpr size_t kAreaBytes = 6 * kMiB;
constexpr size_t kOffset = 24;

class GpuDirect : public OnFakeHost {};

void* start_flush(Connection& in, Area& area, size_t offset, int size) {
  void* request = kStalePointer;
  check("iflush",
        in.owner->net().iflush(in.pointer, area.part(offset, 0).data(), size, area.registration().region(), &request));
  return written("iflush", request);
}

// The receive offers all the room there is, as NCCL's do.
void transfer(Pair& pair, Area& source, Area& sink, size_t size) {
  Request received = pair.in().post(sink.part(kOffset, kAreaBytes - kOffset), sink.registration());
  Request sent = pair.out().post(source.part(kOffset, size), source.registration());
  EXPECT_EQ(received.wait(), size);
  EXPECT_EQ(sent.wait(), size);
}

void expect_sizes_arrive(Pair& pair, Memory from, Memory to) {
  Area source(pair.out(), from, kAreaBytes);
  Area sink(pair.in(), to, kAreaBytes);
  for (size_t size : {size_t{0}, size_t{1}, 64 * kKiB, 5 * kMiB + 3, size_t{8}}) {
    SCOPED_TRACE(std::to_string(size) + " bytes from type " + std::to_string(from) + " to " + std::to_string(to));
    std::vector<std::byte> expected = noise_bytes(size + 2 * kOffset, 7);
    sink.write(0, expected);
    std::vector<std::byte> message = noise_bytes(size, size + 1000);
    source.write(kOffset, message);
    std::ranges::copy(message, expected.begin() + kOffset);
    transfer(pair, source, sink, size);
    Request(pair.in().owner->net(), start_flush(pair.in(), sink, kOffset, static_cast<int>(size)), 0).wait();
    EXPECT_TRUE(sink.read(0, expected.size()) == expected);
  }
}

// Device 0 to device 0 is an endpoint's link to itself.
TEST_F(GpuDirect, MessagesPassBetweenAllKindsOfMemory) {
  for (const char* transport : {"SENNIT_TRANSPORT=auto", "SENNIT_TRANSPORT=verbs"}) {
    for (Memory gpu : {kCudaMemory, kDmaBufMemory}) {
      for (int to_device : {0, 1}) {
        run_on({.settings = {transport}, .options = {.gpu_needs_flush = true}}, [&] {
          Communicator communicator(to_device == 0 ? kOldestNet : kNewestNet, Communicator::kNetOnly);
          Pair pair(communicator, 0, to_device);
          expect_sizes_arrive(pair, gpu, gpu);
          expect_sizes_arrive(pair, kHostMemory, gpu);
          expect_sizes_arrive(pair, gpu, kHostMemory);
          expect_sizes_arrive(pair, kHostMemory, kHostMemory);
        });
      }
    }
  }
}

// Such an end learns from the handle, or from the sender's notice, that the other's memory may be a GPU's.
TEST_F(GpuDirect, AnEndThatTakesOnlyHostMemoryTalksToOneThatDoesNot) {
  FakeHost host{Gpu::kDmaBuf};
  host.devices[1].takes_dma_buffers = false;
  run_on(host, [] {
    Communicator communicator(kNewestNet, Communicator::kNetOnly);
    ASSERT_EQ(list_devices(communicator.net()).at(1).memories, kHostMemory);
    Pair to_gpu(communicator, 1, 0);
    expect_sizes_arrive(to_gpu, kHostMemory, kDmaBufMemory);
    Pair from_gpu(communicator, 0, 1);
    expect_sizes_arrive(from_gpu, kDmaBufMemory, kHostMemory);
  });
}

TEST_F(GpuDirect, ADeviceSendsFromItsOwnPort) {
  run_on({}, [] {
    Communicator communicator(kNewestNet, Communicator::kNetOnly);
    Pair pair(communicator, 1, 1);
    expect_sizes_arrive(pair, kCudaMemory, kCudaMemory);
    EXPECT_GT(fake_verbs::bytes_from("fake1:1"), 5 * kMiB);
    EXPECT_EQ(fake_verbs::bytes_from("fake0:1"), 0U);
  });
}

TEST_F(GpuDirect, ThirtyTwoFlushesAreOpenAtOnceAndMakeTheDataVisible) {
  run_on({.options = {.gpu_needs_flush = true}}, [] {
    Communicator communicator(kNewestNet, Communicator::kNetOnly);
    Pair pair(communicator, 0, 1);
    Area source(pair.out(), kCudaMemory, kAreaBytes);
    Area sink(pair.in(), kDmaBufMemory, kAreaBytes);
    for (size_t round = 0; round < 3; ++round) {
      std::vector<std::byte> message = noise_bytes(100 * kKiB, round);
      source.write(kOffset, message);
      transfer(pair, source, sink, message.size());
      EXPECT_FALSE(sink.read(kOffset, message.size()) == message);
      std::vector<Request> flushes;
      for (size_t flush = 0; flush < 32; ++flush) {
        void* request = start_flush(pair.in(), sink, kOffset + flush, 1);
        ASSERT_NE(request, nullptr);
        flushes.emplace_back(communicator.net(), request, 0);
      }
      for (Request& flush : flushes) flush.wait();
      EXPECT_TRUE(sink.read(kOffset, message.size()) == message);
    }
  });
}

TEST_F(GpuDirect, NothingIsFlushedThatIsEmptyOrInHostMemoryOrWhenTheUserSaysSo) {
  for (bool disabled : {false, true}) {
    run_on({.settings = {disabled ? "NCCL_GDR_FLUSH_DISABLE=1" : "NCCL_GDR_FLUSH_DISABLE=0"}}, [&] {
      Communicator communicator(kNewestNet, Communicator::kNetOnly);
      Pair pair(communicator, 0, 1);
      Area host(pair.in(), kHostMemory, kAreaBytes);
      Area source(pair.out(), kCudaMemory, kAreaBytes);
      Area sink(pair.in(), kCudaMemory, kAreaBytes);
      transfer(pair, source, sink, 1000);
      EXPECT_EQ(start_flush(pair.in(), host, kOffset, 1000), nullptr);
      EXPECT_EQ(start_flush(pair.in(), sink, kOffset, 0), nullptr);
      Request(communicator.net(), start_flush(pair.in(), sink, kOffset, 1000), 0).wait();
      EXPECT_EQ(fake_verbs::counts().reads.requests > 0, !disabled);
    });
  }
}

size_t gpu_regions() { return std::ranges::count_if(fake_verbs::regions(), &fake_verbs::RegionView::on_gpu); }

// The memory is freed right after deregMr, and the fake ends the process if a port then uses it.
TEST_F(GpuDirect, DeregisteringEndsTheOpenRequestsAndFreesTheMemory) {
  for (bool sender_quits : {false, true}) {
    run_on({}, [&] {
      Communicator communicator(kNewestNet, Communicator::kNetOnly);
      Pair pair(communicator, 0, 1);
      std::optional<Area> source(std::in_place, pair.out(), kCudaMemory, kAreaBytes);
      std::optional<Area> sink(std::in_place, pair.in(), kDmaBufMemory, kAreaBytes);
      transfer(pair, *source, *sink, kMiB);

      fake_verbs::hold();
      std::vector<Request> sends;
      std::vector<Request> receives = {Request(communicator.net(), start_flush(pair.in(), *sink, kOffset, 1), 0)};
      for (size_t i = 0; i < 4; ++i) {
        receives.push_back(pair.in().post(sink->part(i * kMiB, kMiB), sink->registration()));
        sends.push_back(pair.out().post(source->part(i * kMiB, kMiB), source->registration()));
      }
      repeat_for(20ms, [&] { EXPECT_FALSE(sends.front().test() || receives.back().test()); });
      (sender_quits ? source : sink).reset();
      for (Request& request : sender_quits ? sends : receives) EXPECT_NE(result_of([&] { request.wait(); }), kSuccess);
      fake_verbs::release();

      Pair bystander(communicator, 0, 1);
      expect_sizes_arrive(bystander, kCudaMemory, kCudaMemory);
      source.reset();
      sink.reset();
      eventually("the GPU memory to be unpinned", [] { return gpu_regions() == 0; });
    });
  }
}

TEST_F(GpuDirect, BadRegistrationsAndRangesAreErrors) {
  run_on({}, [] {
    Communicator communicator(kNewestNet, Communicator::kNetOnly);
    Pair pair(communicator, 0, 1);
    Area source(pair.out(), kCudaMemory, kMiB);
    Bytes too_long(source.part(0, 0).data(), kMiB + 1);
    EXPECT_EQ(result_of([&] { pair.out().post(too_long, source.registration()); }), kInvalidArgument);
    fake_verbs::fail_call("reg_dmabuf_mr", EINVAL, 0, 100);
    EXPECT_EQ(result_of([&] { Area(pair.in(), kDmaBufMemory, kMiB); }), kSystemError);
    expect_sizes_arrive(pair, kCudaMemory, kCudaMemory);
  });
}

}  // namespace
}  // namespace contract
