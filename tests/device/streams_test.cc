// When an operation starts and ends, as the caller's streams see it.

#include <atomic>
#include <thread>

#include "tests/device/rig.h"

namespace sennit::test {
namespace {

const Variables kHolding = {{"SENNIT_GPU_WAIT", "stream"}};

TEST(DeviceStreams, AnOperationStartsAfterTheStreamsWorkAndTheCallDoesNotWait) {
  run_on_gpus({.size = 2}, [](GpuRank& rank) {
    rank.warm_up();
    Numbers numbers(rank, 5000, 77);
    if (rank.rank == 0) fake_cuda::hold(rank.stream());
    fake_cuda::enqueue(rank.stream(), [&] { numbers.set(rank.rank); });
    sennit_request* request = numbers.start_sum(rank.stream());
    EXPECT_TRUE(stays_open(request));
    rank.meet();
    if (rank.rank == 0) fake_cuda::release(rank.stream());
    must(sennit_wait(request));
    EXPECT_TRUE(numbers.are_summed());
  });
}

TEST(DeviceStreams, LaterWorkSeesTheResultInBothWaysOfWaiting) {
  for (const char* mode : {"host", "stream"}) {
    run_on_gpus({.size = 2, .settings = {{"SENNIT_GPU_WAIT", mode}}}, [](GpuRank& rank) {
      cuda::OwnedStream other = cuda::make_stream(rank.context);
      Numbers numbers(rank, 100'000, 0);
      std::atomic<int> seen = 0;
      for (int round = 0; round < 3; ++round) {
        fake_cuda::enqueue(rank.stream(), [&] { numbers.set(rank.rank); });
        must(numbers.sum(rank.stream(), nullptr));
        fake_cuda::enqueue(rank.stream(), [&] { seen += numbers.are_summed() ? 1 : 0; });
      }
      fake_cuda::enqueue(rank.stream(), [&] { numbers.set(rank.rank); });
      must(sennit_stream_wait(numbers.start_sum(rank.stream()), other.get()));
      fake_cuda::enqueue(other.get(), [&] { seen += numbers.are_summed() ? 1 : 0; });
      rank.synchronize(other.get());
      EXPECT_EQ(seen, 4);
    });
  }
}

TEST(DeviceStreams, HoldingAStreamReturnsBeforeThePeerHasCome) {
  run_on_gpus({.size = 2, .settings = kHolding}, [](GpuRank& rank) {
    rank.warm_up();
    Numbers numbers(rank, 5000, rank.rank);
    if (rank.rank == 1) rank.meet();
    must(numbers.sum(rank.stream(), nullptr));
    if (rank.rank == 0) rank.meet();
    rank.synchronize();
    EXPECT_TRUE(numbers.are_summed());
  });
}

TEST(DeviceStreams, AMarkOutlivesItsRequestAndItsWord) {
  run_on_gpus({.size = 2, .settings = kHolding}, [](GpuRank& rank) {
    Numbers numbers(rank, 5000, 0);
    std::vector<uint64_t> marks;
    for (int round = 0; round < 3; ++round) {
      numbers.set(rank.rank);
      sennit_request* request = numbers.start_sum(rank.stream());
      must(sennit_internal_mark(request, &marks.emplace_back()));
      must(sennit_internal_detach(
          request, -1, [](void*, int, const char*, int) {}, nullptr));
      for (uint64_t mark : marks) must(sennit_internal_hold_stream(mark, rank.stream()));
      rank.synchronize();
      EXPECT_TRUE(numbers.are_summed());
    }
    EXPECT_TRUE(fails_with(sennit_internal_hold_stream(0, rank.stream()), SENNIT_INVALID_ARGUMENT, {"not a mark"}));
  });
}

TEST(DeviceStreams, TheDefaultStreamNeedsNoContextAndNoneIsLeftChanged) {
  run_on_gpus({.size = 2}, [](GpuRank& rank) {
    Numbers numbers(rank, 100, 0);
    for (cuda::Context current : {cuda::Context(), rank.context, cuda::primary_context(7)}) {
      {
        cuda::ContextScope scope(rank.context);
        fake_cuda::enqueue(nullptr, [&] { numbers.set(rank.rank); });
      }
      cuda::driver().cuCtxSetCurrent(current);
      must(numbers.sum(nullptr, nullptr));
      EXPECT_TRUE(numbers.are_summed());
      cuda::Context after = nullptr;
      cuda::driver().cuCtxGetCurrent(&after);
      EXPECT_EQ(after, current);
    }
  });
}

// The first operation is ready on one rank, where it would fill the window.
TEST(DeviceStreams, AStreamThatIsNotReadyHoldsUpNoOtherOperation) {
  run_on_gpus({.size = 2}, [](GpuRank& rank) {
    rank.warm_up();
    cuda::OwnedStream slow = cuda::make_stream(rank.context);
    Numbers first(rank, 3 * kMiB, rank.rank);
    Numbers second(rank, 300'000, rank.rank);
    if (rank.rank == 0) fake_cuda::hold(slow.get());
    sennit_request* waiting = first.start_sum(slow.get(), 5);
    must(second.sum(rank.stream(), nullptr));
    EXPECT_TRUE(second.are_summed());
    run_case(rank.group, {.count = 100'000});
    rank.meet();
    if (rank.rank == 0) fake_cuda::release(slow.get());
    must(sennit_wait(waiting));
    EXPECT_TRUE(first.are_summed());
  });
}

TEST(DeviceStreams, AFenceKeepsAnOperationFromReadingTooSoon) {
  run_on_gpus({.size = 2}, [](GpuRank& rank) {
    Numbers numbers(rank, 200'000, rank.rank);
    sennit_request* first = numbers.start_sum(rank.stream());
    must(sennit_internal_fence(rank.group));
    must(sennit_wait(numbers.start_sum(rank.stream(), 9)));
    must(sennit_wait(first));
    EXPECT_TRUE(numbers.are(2, 4));
  });
}

TEST(DeviceStreams, ABusyStreamIsLateNotDeadAndIsNamedAtATimeout) {
  run_on_gpus({.size = 2}, [](GpuRank& rank) {
    rank.warm_up();
    must(sennit_group_set_timeout(rank.group, rank.rank == 1 ? 0.3 : 0));
    Numbers numbers(rank, 100, rank.rank);
    if (rank.rank == 0) fake_cuda::hold(rank.stream());
    EXPECT_TRUE(fails_with(numbers.sum(rank.stream(), nullptr), SENNIT_TIMED_OUT, {"on device buffers", "for rank 0"}));
    if (rank.rank == 0) fake_cuda::release(rank.stream());
  });
}

// As when another thread frees memory or loads a module.
TEST(DeviceStreams, ABlockedDriverStopsNeitherHeartbeatsNorHostOperations) {
  run_on_gpus({.size = 2, .settings = {{"SENNIT_TIMEOUT", "2"}, {"SENNIT_TRANSPORT", "tcp"}}}, [](GpuRank& rank) {
    must(sennit_group_set_timeout(rank.group, 0));
    rank.warm_up();
    Numbers numbers(rank, 5000, rank.rank);
    if (rank.rank == 0) fake_cuda::block_call("cuLaunchKernel");
    rank.meet();
    sennit_request* request = numbers.start_sum(rank.stream());
    EXPECT_TRUE(eventually([] { return fake_cuda::blocked_calls() > 0; }));
    run_case(rank.group, {.count = 1000});
    std::this_thread::sleep_for(std::chrono::milliseconds(2300));
    rank.meet();
    if (rank.rank == 0) fake_cuda::unblock_call("cuLaunchKernel");
    must(sennit_wait(request));
    EXPECT_TRUE(numbers.are_summed());
  });
}

}  // namespace
}  // namespace sennit::test
