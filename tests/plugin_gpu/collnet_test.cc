// CollNet with SENNIT_COLLNET_REDUCE=gpu, on the stand-in CUDA driver.

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <list>
#include <numeric>
#include <thread>

#include "tests/contract/rig/logger.h"
#include "tests/contract/rig/member.h"
#include "tests/fake_cuda/control.h"
#include "tests/plugin_rdma/fake_host.h"

namespace contract {
namespace {

constexpr size_t kCalls = 8;
constexpr size_t kCallBytes = 96 * kKiB;
constexpr size_t kCallCount = kCallBytes / sizeof(int32_t);

template <class... Arguments>
void cuda(const char* function, Arguments... arguments) {
  check(function, reinterpret_cast<int (*)(Arguments...)>(dlsym(RTLD_DEFAULT, function))(arguments...));
}

// As NCCL does on each of its threads.
void set_device(int device) {
  void* context = nullptr;
  cuda("cuInit", 0U);
  cuda("cuDevicePrimaryCtxRetain", &context, device);
  cuda("cuCtxSetCurrent", context);
}

Listener listen_on_gpu(Communicator& communicator, int device) {
  communicator.serve("cudaSetDevice", [&] { return result_of([&] { set_device(device); }); });
  return communicator.listen(communicator.coll(), device);
}

// NCCL's staging area, in the current context.
class Staging {
 public:
  Staging(const Member& member, Memory kind) : kind_(kind) {
    constexpr unsigned kMapped = 2;
    constexpr size_t kBytes = kCalls * kCallBytes;
    kind == kHostMemory ? cuda("cuMemHostAlloc", &data_, kBytes, kMapped) : cuda("cuMemAlloc_v2", &data_, kBytes);
    registration_.emplace(member, Bytes(data_, kBytes), kind);
  }
  Staging(const Staging&) = delete;
  ~Staging() {
    registration_.reset();
    cuda(kind_ == kHostMemory ? "cuMemFreeHost" : "cuMemFree_v2", data_);
  }

  Bytes call(size_t index) const { return {data_ + index * kCallBytes, kCallBytes}; }
  std::span<int32_t> numbers(size_t index) const {
    return {reinterpret_cast<int32_t*>(fake_cuda::reach(call(index).data(), kCallBytes)), kCallCount};
  }
  void* region() const { return registration_->region(); }
  void deregister() { registration_.reset(); }

 private:
  Memory kind_;
  std::byte* data_ = nullptr;
  std::optional<Registration> registration_;
};

// Two heads in one process, each with a GPU and a port of its own.
struct TwoHeads {
  TwoHeads() {
    std::array listeners = {listen_on_gpu(communicators[0], 0), listen_on_gpu(communicators[1], 1)};
    std::vector handles = {listeners[0].handle, listeners[1].handle};
    std::jthread second([&] { members[1].emplace(communicators[1], listeners[1], handles, 1); });
    members[0].emplace(communicators[0], listeners[0], handles, 0);
  }

  void allocate(std::array<Memory, 4> kinds) {
    for (int head = 0; head < 2; ++head) {
      set_device(head);
      send[head].emplace(*members[head], kinds[2 * head]);
      receive[head].emplace(*members[head], kinds[2 * head + 1]);
      for (size_t call = 0; call < kCalls; ++call) {
        std::ranges::generate(send[head]->numbers(call), [next = 100 * call + head]() mutable { return next++; });
      }
    }
  }

  Request all_reduce(int head, size_t call) {
    return members[head]->all_reduce(send[head]->call(call), receive[head]->call(call), kI32, kSum,
                                     send[head]->region(), receive[head]->region());
  }

  std::array<Communicator, 2> communicators = {Communicator(kNewestNet), Communicator(kNewestNet)};
  std::array<std::optional<Member>, 2> members;
  std::array<std::optional<Staging>, 2> send;
  std::array<std::optional<Staging>, 2> receive;
};

testing::AssertionResult counts_up(std::span<const int32_t> numbers, size_t first, size_t step) {
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (std::cmp_not_equal(numbers[i], first + i * step))
      return testing::AssertionFailure() << i << " is " << numbers[i];
  }
  return testing::AssertionSuccess();
}

class CollNetOnGpu : public OnFakeHost {
 protected:
  void run_with(const char* setting, const std::function<void()>& body, Gpu gpu = Gpu::kBoth) {
    run_on({.gpu = gpu, .settings = {setting}}, [&] {
      fake_cuda::reset({.devices = 2, .allocations_wait = true});
      body();
    });
  }
};

constexpr const char* kOnGpu = "SENNIT_COLLNET_REDUCE=gpu";

TEST_F(CollNetOnGpu, ByDefaultItNeverCallsCuda) {
  run_with("SENNIT_COLLNET=on", [] {
    Communicator communicator(kNewestNet);
    Listener listener = communicator.listen(communicator.coll());
    Member(communicator, listener, {listener.handle}, 0).expect_all_reduce(1000);
    EXPECT_EQ(fake_cuda::counts().calls, 0U);
  });
}

TEST_F(CollNetOnGpu, ItIsOfferedTogetherWithGpuDirect) {
  run_with(kOnGpu, [] {
    for (int version : {kOldestNet, kNewestNet}) {
      Communicator communicator(version);
      std::vector<Properties> devices = list_devices(communicator.coll());
      EXPECT_TRUE(devices == list_devices(communicator.net()));
      ASSERT_EQ(devices.size(), 2U);
      EXPECT_EQ(devices[0].memories, kHostMemory | kCudaMemory | kDmaBufMemory);
      EXPECT_TRUE(communicator.coll().has_reg_mr_dma_buf());
    }
    EXPECT_TRUE(logged("CollNet reduces on the GPU"));
  });
}

TEST_F(CollNetOnGpu, WithoutGpuDirectItReducesOnTheCpuAndSaysSo) {
  run_with(
      kOnGpu,
      [] {
        Communicator communicator(kNewestNet);
        Listener listener = communicator.listen(communicator.coll());
        Member(communicator, listener, {listener.handle}, 0).expect_all_reduce(1000);
        EXPECT_TRUE(logged("reduces on the CPU in spite of"));
      },
      Gpu::kNone);
}

// NCCL chooses the kind of memory for each head and direction.
TEST_F(CollNetOnGpu, BesideNcclsKernelNothingIsAllocatedLoadedOrWaitedFor) {
  run_with(kOnGpu, [] {
    TwoHeads heads;
    for (std::array<Memory, 4> kinds : {std::array{kCudaMemory, kCudaMemory, kCudaMemory, kCudaMemory},
                                        {kHostMemory, kCudaMemory, kHostMemory, kHostMemory}}) {
      heads.allocate(kinds);
      std::array<void*, 2> streams{};
      for (int head = 0; head < 2; ++head) {
        set_device(head);
        cuda("cuStreamCreate", &streams[head], 0U);
        fake_cuda::hold(streams[head]);
      }
      fake_cuda::Counts before = fake_cuda::counts();

      std::list<Request> requests;
      for (int head = 0; head < 2; ++head) {
        const Member& member = *heads.members[head];
        const CollTable& coll = member.owner->coll();
        Staging& send = *heads.send[head];
        Staging& receive = *heads.receive[head];
        for (size_t call = 2; call < kCalls; ++call) requests.push_back(heads.all_reduce(head, call));
        Window window{kCallBytes / 2, 0, kCallBytes};
        void* request = kStalePointer;
        check("iallgather", coll.iallgather(member.pointer, send.call(0).data(), receive.call(0).data(), window,
                                            receive.region(), &request, send.region()));
        requests.push_back(member.taken("iallgather", request));
        check("ireducescatter", coll.ireducescatter(member.pointer, send.call(1).data(), receive.call(1).data(), window,
                                                    kI32, kSum, send.region(), &request, receive.region()));
        requests.push_back(member.taken("ireducescatter", request));
      }
      for (Request& request : requests) request.wait();

      fake_cuda::Counts after = fake_cuda::counts();
      EXPECT_GT(after.launches, before.launches);
      EXPECT_EQ(after.allocations, before.allocations);
      EXPECT_EQ(after.loads, before.loads);
      EXPECT_EQ(after.waits, before.waits);
      for (size_t head = 0; head < 2; ++head) {
        Staging& got = *heads.receive[head];
        EXPECT_TRUE(counts_up(got.numbers(0).first(kCallCount / 2), 0, 1));
        EXPECT_TRUE(counts_up(got.numbers(0).last(kCallCount / 2), 1, 1));
        EXPECT_TRUE(counts_up(got.numbers(1).first(kCallCount / 2), 201 + head * kCallCount, 2));
        for (size_t call = 2; call < kCalls; ++call) EXPECT_TRUE(counts_up(got.numbers(call), 200 * call + 1, 2));
        fake_cuda::release(streams[head]);
      }
    }
  });
}

TEST_F(CollNetOnGpu, DeregisteringStopsOpenCalls) {
  run_with(kOnGpu, [] {
    TwoHeads heads;
    heads.allocate({kCudaMemory, kCudaMemory, kCudaMemory, kCudaMemory});
    Request request = heads.all_reduce(0, 0);
    heads.send[0]->deregister();
    EXPECT_EQ(fake_cuda::pending(), 0U);
    EXPECT_NE(result_of([&] { request.wait(); }), kSuccess);
  });
}

TEST_F(CollNetOnGpu, ATimeoutIsReportedWhileTheGpuIsStuck) {
  run_on({.settings = {kOnGpu, "SENNIT_TIMEOUT=3"}}, [] {
    fake_cuda::reset({.devices = 2});
    TwoHeads heads;
    heads.allocate({kCudaMemory, kCudaMemory, kCudaMemory, kCudaMemory});
    fake_cuda::block_call("cuLaunchKernel");
    std::array requests = {heads.all_reduce(0, 0), heads.all_reduce(1, 0)};
    for (Request& request : requests) EXPECT_NE(result_of([&] { request.wait(); }), kSuccess);
    EXPECT_GT(fake_cuda::blocked_calls(), 0);
    fake_cuda::unblock_call("cuLaunchKernel");
  });
}

TEST_F(CollNetOnGpu, AHeadThatCannotLoadTurnsCollNetOffForAll) {
  run_with(kOnGpu, [] {
    Communicator first(kNewestNet);
    Communicator second(kNewestNet);
    Listener sound = listen_on_gpu(first, 0);
    fake_cuda::fail_call("cuMemAlloc", 2);
    Listener failed = listen_on_gpu(second, 1);
    EXPECT_TRUE(warned("CollNet cannot listen"));
    EXPECT_NE(result_of([&] { Member(first, sound, {sound.handle, failed.handle}, 0); }), kSuccess);
    EXPECT_NE(result_of([&] { Member(second, failed, {sound.handle, failed.handle}, 1); }), kSuccess);
  });
}

TEST_F(CollNetOnGpu, MemoryThatTheGpuCannotReachIsRefused) {
  run_with(kOnGpu, [] {
    Communicator communicator(kNewestNet);
    Listener listener = listen_on_gpu(communicator, 0);
    Member member(communicator, listener, {listener.handle}, 0);
    EXPECT_EQ(result_of([&] { RegisteredBuffer(member, kKiB); }), kInvalidArgument);
    set_device(0);
    Staging staging(member, kCudaMemory);
    Bytes past_the_end(staging.call(kCalls - 1).data() + 4, kCallBytes);
    EXPECT_EQ(result_of([&] {
                member.all_reduce(past_the_end, staging.call(0), kI32, kSum, staging.region(), staging.region());
              }),
              kInvalidArgument);
  });
}

}  // namespace
}  // namespace contract
