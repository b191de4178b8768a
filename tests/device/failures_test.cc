// Bad arguments start nothing. After any other failure every rank knows why, and the GPU has let go of the buffers.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "tests/device/rig.h"

namespace sennit::test {
namespace {

const Variables kHolding = {{"SENNIT_GPU_WAIT", "stream"}};
constexpr int kLaunchFailed = 719;

sennit_status sum(const GpuRank& rank, const void* input, void* output, uint64_t count, void* stream) {
  return sennit_all_reduce_on_stream(rank.group, input, output, count, SENNIT_INT32, SENNIT_SUM, 0, stream, nullptr);
}

TEST(DeviceArguments, BadOnesAreRefusedAndTheGroupWorksOn) {
  for (bool mapped_by_hand : {false, true}) {
    run_on_gpus(
        {.size = 1, .settings = kHolding},
        [](GpuRank& rank) {
          auto refused = [](sennit_status status, Words words) {
            return fails_with(status, SENNIT_INVALID_ARGUMENT, words);
          };
          constexpr size_t kCount = kMiB / 2;
          Numbers good(rank, kCount, 0);
          std::vector<int32_t> host(kCount);
          cuda::PinnedMemory pinned = cuda::allocate_pinned(rank.context, 64);
          cuda::Context other = cuda::primary_context(1);
          cuda::DeviceMemory far = cuda::allocate_device(other, 64);
          cuda::OwnedStream far_stream = cuda::make_stream(other);
          void* stream = rank.stream();

          EXPECT_TRUE(refused(sum(rank, host.data(), good.data(), 4, stream), {"input", "not CUDA device memory"}));
          EXPECT_TRUE(refused(sum(rank, good.data(), pinned.get(), 4, stream), {"output", "not CUDA device memory"}));
          EXPECT_TRUE(refused(sum(rank, nullptr, good.data(), 4, stream), {"input is NULL"}));
          EXPECT_TRUE(refused(sum(rank, good.data() + 1, good.data() + 1, kCount, stream), {"its allocation ends"}));
          EXPECT_TRUE(refused(sum(rank, good.data(), good.data() + 1, 4, stream), {"overlap"}));
          EXPECT_TRUE(refused(sum(rank, good.data(), far.get(), 4, stream), {"input is on GPU 0", "output on GPU 1"}));
          EXPECT_TRUE(refused(sum(rank, good.data(), good.data(), 4, far_stream.get()), {"stream is on GPU 1"}));
          EXPECT_TRUE(refused(sum(rank, nullptr, nullptr, 0, nullptr), {"current CUDA context"}));
          EXPECT_TRUE(refused(sennit_stream_wait(nullptr, stream), {"request"}));
          must(sennit_internal_on_stream(rank.group, 8, nullptr));
          EXPECT_TRUE(
              refused(sennit_all_gather(rank.group, nullptr, nullptr, 0, SENNIT_INT8, 0, nullptr), {"no GPU 8"}));
          run_case(rank.group, {});

          rank.warm_up();
          fake_cuda::hold(stream);
          sennit_request* request = good.start_sum(stream);
          EXPECT_TRUE(refused(sennit_stream_wait(request, far_stream.get()), {"stream is on GPU 1"}));
          fake_cuda::release(stream);
          must(sennit_wait(request));
          EXPECT_TRUE(refused(sum(rank, far.get(), far.get(), 4, far_stream.get()), {"works on GPU 0", "on GPU 1"}));

          cuda::ContextScope scope(rank.context);
          cuda::Graph graph = nullptr;
          cuda::driver().cuStreamBeginCapture_v2(rank.own_stream.get(), cuda::kCaptureRelaxed);
          EXPECT_TRUE(refused(good.sum(stream, nullptr), {"being captured"}));
          cuda::driver().cuStreamEndCapture(rank.own_stream.get(), &graph);
          cuda::driver().cuGraphDestroy(graph);
          run_on_device(rank, {.count = 1000});
        },
        {.mapped_by_hand = mapped_by_hand});
  }
}

TEST(DeviceArguments, RanksThatDifferInTheKindOfMemoryFindOut) {
  for (Kind kind : {Kind::kAllReduce, Kind::kBroadcast, Kind::kAllToAllV}) {
    run_on_gpus({.size = 2}, [&](GpuRank& rank) {
      Trial trial(rank.group, {.kind = kind, .count = 100});
      cuda::DeviceMemory copy = cuda::allocate_device(rank.context, trial.memory().size());
      if (rank.rank == 1) rank.on_stream();
      EXPECT_TRUE(fails_with(trial.start(nullptr, rank.rank == 1 ? copy.get() : nullptr), SENNIT_MISMATCH,
                             {"on device buffers"}));
    });
  }
}

TEST(DeviceFailures, ARankThatCannotLoadOrAllocateFailsAll) {
  for (auto [call, result, words] : {std::tuple{"cuModuleLoadData", cuda::kNoBinaryForGpu, "CUDA error 209"},
                                     {"cuMemHostAlloc", cuda::kOutOfMemory, "pinned memory"}}) {
    run_on_gpus({.size = 2}, [&, call = call, result = result, words = words](GpuRank& rank) {
      Numbers numbers(rank, 100, 0);
      if (rank.rank == 0) fake_cuda::fail_call(call, result);
      rank.meet();
      EXPECT_TRUE(fails_with(numbers.sum(rank.stream(), nullptr), SENNIT_SYSTEM_ERROR, {"cannot use its GPU", words}));
    });
  }
}

// Freeing a buffer that queued work still names is misuse, and so is a race with the memset.
TEST(DeviceFailures, AnErrorInMidFlightFailsAllWithItsCause) {
  for (const char* call :
       {"cuMemcpyDtoHAsync", "cuMemcpyHtoDAsync", "cuLaunchKernel", "cuEventRecord", "cuEventQuery"}) {
    run_on_gpus({.size = 2, .settings = {{"SENNIT_BLOCK_SIZE", "16K"}}}, [&](GpuRank& rank) {
      rank.warm_up();
      Numbers numbers(rank, 500'000, rank.rank);
      if (rank.rank == 0) fake_cuda::fail_call(call, kLaunchFailed, 20);
      rank.meet();
      EXPECT_TRUE(fails_with(numbers.sum(rank.stream(), nullptr), SENNIT_SYSTEM_ERROR, {call, "CUDA error 719"}));
      EXPECT_TRUE(fails_with(sennit_barrier(rank.group, 0, nullptr), SENNIT_SYSTEM_ERROR, {call}));
      rank.meet();
      EXPECT_EQ(fake_cuda::pending(), 0U);
    });
  }
}

TEST(DeviceFailures, AbortReturnsOnlyWhenTheGpuHasLetGo) {
  run_on_gpus({.size = 2}, [](GpuRank& rank) {
    rank.warm_up();
    Numbers numbers(rank, 500'000, rank.rank);
    if (rank.rank == 0) fake_cuda::block_call("cuLaunchKernel");
    rank.meet();
    sennit_request* request = numbers.start_sum(rank.stream());
    EXPECT_TRUE(eventually([] { return fake_cuda::blocked_calls() == 2; }));
    rank.meet();
    std::atomic<bool> returned = false;
    std::jthread aborter([&] {
      sennit_group_abort(rank.group, "enough");
      returned = true;
    });
    EXPECT_TRUE(stays_open(request));
    EXPECT_FALSE(returned);
    rank.meet();
    if (rank.rank == 0) fake_cuda::unblock_call("cuLaunchKernel");
    aborter.join();
    rank.meet();
    EXPECT_EQ(fake_cuda::pending(), 0U);
    EXPECT_TRUE(fails_with(sennit_wait(request), SENNIT_ABORTED, {"enough"}));
  });
}

TEST(DeviceFailures, AbortDoesNotWaitForTheCallersStream) {
  run_on_gpus({.size = 1}, [](GpuRank& rank) {
    rank.warm_up();
    Numbers numbers(rank, 100, 0);
    fake_cuda::hold(rank.stream());
    sennit_request* request = numbers.start_sum(rank.stream());
    must(sennit_group_abort(rank.group, "enough"));
    EXPECT_TRUE(fails_with(sennit_wait(request), SENNIT_ABORTED));
    fake_cuda::release(rank.stream());
  });
}

TEST(DeviceFailures, AHeldStreamIsLetGoWhenAPeerLeavesAndTheNextCallSaysWhy) {
  testing::internal::CaptureStderr();
  run_on_gpus({.size = 2, .settings = kHolding}, [](GpuRank& rank) {
    rank.warm_up();
    Numbers numbers(rank, 100, 0);
    if (rank.rank == 0) must(numbers.sum(rank.stream(), nullptr));
    rank.meet();
    if (rank.rank == 1) return rank.destroy_group();
    rank.synchronize();
    EXPECT_TRUE(fails_with(numbers.sum(rank.stream(), nullptr), SENNIT_PEER_LOST, {"rank 1"}));
  });
  EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), {"a stream has gone on without its result"}));
}

TEST(DeviceFailures, DestroyingAGroupLetsItsStreamsGo) {
  run_on_gpus({.size = 2, .settings = kHolding}, [](GpuRank& rank) {
    rank.warm_up();
    if (rank.rank == 0) {
      Numbers numbers(rank, 100, 0);
      must(numbers.sum(rank.stream(), nullptr));
      rank.destroy_group();
      rank.synchronize();
      EXPECT_TRUE(numbers.are(0, 1));
    }
    rank.meet();
  });
}

TEST(DeviceFailures, WorkThatIsQueuedBehindAHoldEndsInAnError) {
  run_on_gpus(
      {.size = 2, .settings = {{"SENNIT_GPU_WAIT", "stream"}, {"SENNIT_TIMEOUT", "3"}}},
      [](GpuRank& rank) {
        must(sennit_group_set_timeout(rank.group, 0));
        rank.warm_up();
        Numbers numbers(rank, 1000, 0);
        if (rank.rank == 1) rank.meet();
        must(numbers.sum(rank.stream(), nullptr));
        if (rank.rank == 0) rank.meet();
        rank.synchronize();
        EXPECT_TRUE(fails_with(sennit_barrier(rank.group, 0, nullptr), SENNIT_TIMED_OUT, {"SENNIT_GPU_WAIT=host"}));
      },
      {.one_queue = true});
}

TEST(DeviceFailures, WhereStreamsCannotBeHeldTheHostWaits) {
  run_on_gpus({.size = 2, .settings = kHolding}, [](GpuRank& rank) {
    Numbers numbers(rank, 100'000, rank.rank);
    fake_cuda::fail_call("cuStreamWaitValue32", cuda::kNotSupported, 0, 2);
    rank.meet();
    must(numbers.sum(rank.stream(), nullptr));
    EXPECT_TRUE(numbers.are_summed());
  });
}

void sum_under_lazy_loading() {
  unsetenv("CUDA_MODULE_LOADING");
  run_on_gpus({.size = 2, .settings = kHolding}, [](GpuRank& rank) {
    Numbers numbers(rank, 100'000, rank.rank);
    must(numbers.sum(rank.stream(), nullptr));
    if (!numbers.are_summed() || fake_cuda::calls("cuStreamWaitValue32") > 0) _exit(1);
  });
  _exit(0);
}

// In a process of its own, since the driver reads the variable once.
TEST(DeviceProcess, UnderLazyLoadingTheHostWaits) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(sum_under_lazy_loading(), testing::ExitedWithCode(0), "CUDA_MODULE_LOADING=EAGER");
}

TEST(DeviceProcess, AForkedChildIsRefusedAndLeavesItsParentAlone) {
  run_on_gpus({.size = 1}, [](GpuRank& rank) {
    rank.warm_up();
    Numbers numbers(rank, 100, 0);
    pid_t child = fork();
    if (child == 0) {
      bool refused = fails_with(numbers.sum(rank.stream(), nullptr), SENNIT_INVALID_ARGUMENT, {"forked child"});
      sennit_group_destroy(rank.group);
      _exit(refused ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
    run_on_device(rank, {.count = 1000});
  });
}

// The driver's own exit handler is stood in for by one that waits for the device.
void exit_with_a_stream_held() {
  run_on_gpus({.size = 2, .settings = kHolding}, [](GpuRank& rank) {
    static void* held = nullptr;
    if (rank.rank == 0) {
      held = rank.stream();
      std::atexit([] {
        cuda::driver().cuStreamSynchronize(static_cast<cuda::Stream>(held));
        _exit(7);
      });
    }
    rank.meet();
    rank.warm_up();
    Numbers numbers(rank, 100, 0);
    if (rank.rank == 1) rank.meet();
    must(numbers.sum(rank.stream(), nullptr));
    std::exit(0);
  });
}

TEST(DeviceProcess, ExitingLetsHeldStreamsGo) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_with_a_stream_held(), testing::ExitedWithCode(7), "");
}

}  // namespace
}  // namespace sennit::test
