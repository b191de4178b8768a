// CollNet with SENNIT_COLLNET_REDUCE=gpu, on the stand-in CUDA driver.

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <list>
#include <numeric>
#include <thread>

#include "tests/contract/rig/logger.h"
#include "tests/contract/rig/member.h"
#include "tests/fake_cuda/control.h"
#include "tests/plugin_rdma/fake_host.h"
#include "tests/support/temporary_folder.h"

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
    constexpr int kDmaBufHandle = 1;
    constexpr size_t kBytes = kCalls * kCallBytes;
    kind == kHostMemory ? cuda("cuMemHostAlloc", &data_, kBytes, kMapped) : cuda("cuMemAlloc_v2", &data_, kBytes);
    if (kind != kDmaBufMemory) {
      registration_.emplace(member, Bytes(data_, kBytes), kind);
      return;
    }
    auto page = static_cast<size_t>(getpagesize());
    DmaBuf exported{-1, reinterpret_cast<uintptr_t>(data_) % page};
    cuda("cuMemGetHandleForAddressRange", &exported.descriptor, data_ - exported.offset,
         (exported.offset + kBytes + page - 1) / page * page, kDmaBufHandle, 0ULL);
    registration_.emplace(member, Bytes(data_, kBytes), exported);
    close(exported.descriptor);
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

// The library learns its host once, and the fake fabric lies within a process. So another host is another copy of it.
Communicator on_another_host() {
  sennit::test::TemporaryFolder folder;
  std::string copy = folder / "libnccl-net-sennit.so";
  std::filesystem::copy_file(library_path(), copy);
  setenv("NCCL_HOSTID", "another", 1);
  return {kNewestNet, Communicator::kNetAndCollNet, 1, -1, copy};
}

testing::AssertionResult counts_up(std::span<const int32_t> numbers, size_t first, size_t step) {
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (std::cmp_not_equal(numbers[i], first + i * step))
      return testing::AssertionFailure() << i << " is " << numbers[i];
  }
  return testing::AssertionSuccess();
}

enum class Hosts : uint8_t { kOne, kTwo };

// What each head sends from and receives into.
using Kinds = std::array<Memory, 4>;
constexpr Kinds kAllOnGpus = {kCudaMemory, kCudaMemory, kCudaMemory, kCudaMemory};
constexpr Kinds kMixed = {kHostMemory, kCudaMemory, kHostMemory, kHostMemory};

// Two heads in one process, each with a GPU and a port of its own.
struct TwoHeads {
  static constexpr Window kWindow{kCallBytes / 2, 0, kCallBytes};

  explicit TwoHeads(Hosts hosts = Hosts::kOne)
      : communicators{Communicator(kNewestNet), hosts == Hosts::kOne ? Communicator(kNewestNet) : on_another_host()} {
    std::array listeners = {listen_on_gpu(communicators[0], 0), listen_on_gpu(communicators[1], 1)};
    std::vector handles = {listeners[0].handle, listeners[1].handle};
    std::jthread second([&] { members[1].emplace(communicators[1], listeners[1], handles, 1); });
    members[0].emplace(communicators[0], listeners[0], handles, 0);
  }

  void allocate(Kinds kinds) {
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

  // In the place of call 0.
  Request all_gather(int head) {
    const Member& member = *members[head];
    void* request = kStalePointer;
    check("iallgather",
          member.owner->coll().iallgather(member.pointer, send[head]->call(0).data(), receive[head]->call(0).data(),
                                          kWindow, receive[head]->region(), &request, send[head]->region()));
    return member.taken("iallgather", request);
  }

  // In the place of call 1.
  Request reduce_scatter(int head) {
    const Member& member = *members[head];
    void* request = kStalePointer;
    check("ireducescatter", member.owner->coll().ireducescatter(
                                member.pointer, send[head]->call(1).data(), receive[head]->call(1).data(), kWindow,
                                kI32, kSum, send[head]->region(), &request, receive[head]->region()));
    return member.taken("ireducescatter", request);
  }

  void expect_gathered(int head) {
    EXPECT_TRUE(counts_up(receive[head]->numbers(0).first(kCallCount / 2), 0, 1));
    EXPECT_TRUE(counts_up(receive[head]->numbers(0).last(kCallCount / 2), 1, 1));
  }

  // All calls are in flight at once.
  void expect_every_collective() {
    std::list<Request> requests;
    for (int head = 0; head < 2; ++head) {
      for (size_t call = 2; call < kCalls; ++call) requests.push_back(all_reduce(head, call));
      requests.push_back(all_gather(head));
      requests.push_back(reduce_scatter(head));
    }
    for (Request& request : requests) request.wait();
    for (int head = 0; head < 2; ++head) {
      Staging& got = *receive[head];
      expect_gathered(head);
      EXPECT_TRUE(counts_up(got.numbers(1).first(kCallCount / 2), 201 + head * kCallCount, 2));
      for (size_t call = 2; call < kCalls; ++call) EXPECT_TRUE(counts_up(got.numbers(call), 200 * call + 1, 2));
    }
  }

  std::array<Communicator, 2> communicators;
  std::array<std::optional<Member>, 2> members;
  std::array<std::optional<Staging>, 2> send;
  std::array<std::optional<Staging>, 2> receive;
};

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
  for (Hosts hosts : {Hosts::kOne, Hosts::kTwo}) {
    run_with(kOnGpu, [&] {
      TwoHeads heads(hosts);
      for (Kinds kinds : {kAllOnGpus, kMixed}) {
        heads.allocate(kinds);
        std::array<void*, 2> streams{};
        for (int head = 0; head < 2; ++head) {
          set_device(head);
          cuda("cuStreamCreate", &streams[head], 0U);
          fake_cuda::hold(streams[head]);
        }
        fake_cuda::Counts before = fake_cuda::counts();
        heads.expect_every_collective();
        fake_cuda::Counts after = fake_cuda::counts();
        EXPECT_GT(after.launches, before.launches);
        EXPECT_EQ(after.allocations, before.allocations);
        EXPECT_EQ(after.loads, before.loads);
        EXPECT_EQ(after.waits, before.waits);
        for (void* stream : streams) fake_cuda::release(stream);
      }
    });
  }
}

TEST_F(CollNetOnGpu, BetweenHostsNothingIsStaged) {
  for (Gpu gpu : {Gpu::kDmaBuf, Gpu::kPeerMemory}) {
    run_on({.gpu = gpu, .settings = {kOnGpu}, .options = {.gpu_needs_flush = true}}, [&] {
      fake_cuda::reset({.devices = 2, .dma_buffers = gpu == Gpu::kDmaBuf});
      TwoHeads heads(Hosts::kTwo);
      Memory kind = gpu == Gpu::kDmaBuf ? kDmaBufMemory : kCudaMemory;
      heads.allocate({kind, kind, kind, kind});
      heads.expect_every_collective();
      EXPECT_EQ(fake_cuda::counts().bytes_to_host + fake_cuda::counts().bytes_to_device, 0U);
      EXPECT_GT(fake_verbs::bytes_from("fake0:1"), kCallBytes);
      EXPECT_GT(fake_verbs::bytes_from("fake1:1"), kCallBytes);
      heads.allocate({kind, kHostMemory, kHostMemory, kind});
      heads.expect_every_collective();
    });
  }
}

// The output's reader is NCCL's kernel, which is already running. Only an all-gather can show
// this, since the fake would hide unflushed writes from sennit's own kernels too.
TEST_F(CollNetOnGpu, TheOutputIsFlushedEvenOnAGpuThatOrdersWritesItself) {
  run_on({.settings = {kOnGpu}, .options = {.gpu_needs_flush = true}}, [] {
    fake_cuda::reset({.devices = 2, .orders_rdma_writes = true});
    TwoHeads heads(Hosts::kTwo);
    heads.allocate(kAllOnGpus);
    std::array requests = {heads.all_gather(0), heads.all_gather(1)};
    for (int head = 0; head < 2; ++head) {
      requests[head].wait();
      heads.expect_gathered(head);
    }
    EXPECT_EQ(fake_cuda::counts().bytes_to_device, 0U);
  });
}

TEST_F(CollNetOnGpu, AClosedMemberLeavesItsMemoryToTheNext) {
  run_with(kOnGpu, [] {
    Communicator communicator(kNewestNet);
    auto join = [&] {
      Listener listener = listen_on_gpu(communicator, 0);
      return std::make_unique<Member>(communicator, listener, std::vector{listener.handle}, 0);
    };
    std::unique_ptr<Member> first = join();
    uint64_t for_one = fake_cuda::device_bytes();
    std::unique_ptr<Member> second = join();
    uint64_t for_two = fake_cuda::device_bytes();
    EXPECT_GT(for_two, for_one);
    first.reset();
    first = join();
    EXPECT_EQ(fake_cuda::device_bytes(), for_two);
  });
}

TEST_F(CollNetOnGpu, DeregisteringStopsOpenCalls) {
  run_with(kOnGpu, [] {
    TwoHeads heads;
    heads.allocate(kAllOnGpus);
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
    heads.allocate(kAllOnGpus);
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
