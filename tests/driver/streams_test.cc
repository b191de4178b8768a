#include <set>

#include "tests/driver/rig.h"

namespace driver_test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using Streams = OnStandIn;

void* const kPerThread = reinterpret_cast<void*>(kPerThreadStream);

TEST_F(Streams, TheHostFindsOldDataUntilItHasWaitedForTheRightThing) {
  void* stream = new_stream();
  uint64_t memory = on_device();
  std::byte* host = pinned();
  OK(cuMemsetD8Async(memory, 7, kBytes, stream));
  void* too_early = recorded_in(stream);
  OK(cuMemcpyDtoHAsync_v2(host, memory, kBytes, stream));
  void* copied = recorded_in(stream);
  OK(cuEventSynchronize(too_early));
  OK(cuStreamSynchronize(new_stream()));
  EXPECT_EQ(Bytes(host, host + kBytes), kPoisoned);
  EXPECT_EQ(cuEventQuery(copied), CUDA_ERROR_NOT_READY);
  EXPECT_TRUE(eventually([&] { return cuEventQuery(copied) == CUDA_SUCCESS; }));
  EXPECT_EQ(Bytes(host, host + kBytes), all(7));
}

TEST_F(Streams, APinnedSourceIsReadWhenTheCopyRuns) {
  uint64_t memory = on_device();
  std::byte* host = pinned();
  std::ranges::copy(all(1), host);
  OK(cuMemcpyHtoDAsync_v2(memory, host, kBytes, nullptr));
  std::ranges::copy(all(2), host);
  OK(cuCtxSynchronize());
  EXPECT_EQ(at(memory), all(2));
}

TEST_F(Streams, AMissingWaitBetweenStreamsIsReportedInEitherOrder) {
  for (bool writer_first : {false, true}) {
    void* writer = new_stream();
    void* reader = new_stream();
    uint64_t first = on_device();
    uint64_t second = on_device();
    OK(cuMemsetD8Async(first, 7, kBytes, writer));
    OK(cuMemcpyDtoDAsync_v2(second, first, kBytes, reader));
    OK(cuStreamSynchronize(writer_first ? writer : reader));
    OK(cuCtxSynchronize());
    EXPECT_EQ(at(second), writer_first ? all(7) : kPoisoned);
    EXPECT_THAT(misuse(), AllOf(HasSubstr("race"), HasSubstr("cuMemsetD8Async"), HasSubstr("cuMemcpyDtoDAsync")));
  }
}

TEST_F(Streams, EveryWayOfOrderingTwoStreamsIsNoRace) {
  auto* flag = reinterpret_cast<uint32_t*>(pinned());
  *flag = 0;
  std::atomic<bool> called = false;
  const std::vector<std::function<void(void*, void*)>> ways = {
      [](void* writer, void* reader) { OK(cuStreamWaitEvent(reader, recorded_in(writer), 0)); },
      [](void* writer, void*) { OK(cuStreamSynchronize(writer)); },
      [](void* writer, void*) { EXPECT_TRUE(eventually([&] { return cuStreamQuery(writer) == CUDA_SUCCESS; })); },
      [](void*, void*) { OK(cuCtxSynchronize()); },
      [&](void* writer, void* reader) {
        OK(cuStreamWaitValue32_v2(reader, number(flag), 1, CU_STREAM_WAIT_VALUE_GEQ));
        OK(cuStreamWriteValue32_v2(writer, number(flag), 1, 0));
      },
      [&](void* writer, void*) {
        OK(cuLaunchHostFunc(
            writer, [](void* it) { *static_cast<std::atomic<bool>*>(it) = true; }, &called));
        EXPECT_TRUE(eventually([&] { return called.load(); }));
      }};
  for (const auto& order : ways) {
    void* writer = new_stream();
    void* reader = new_stream();
    uint64_t memory = on_device(2 * kBytes);
    OK(cuMemsetD8Async(memory, 7, kBytes, writer));
    order(writer, reader);
    OK(cuMemcpyDtoDAsync_v2(memory + kBytes, memory, kBytes, reader));
    OK(cuStreamSynchronize(reader));
    EXPECT_EQ(at(memory + kBytes), all(7));
  }
}

TEST_F(Streams, AWaitIsForTheRecordThatTheEventHadThen) {
  void* first = new_stream();
  void* second = new_stream();
  void* event = recorded_in(first);
  OK(cuStreamWaitEvent(second, event, 0));
  fake_cuda::hold(first);
  OK(cuEventRecord(event, first));
  OK(cuStreamSynchronize(second));
  fake_cuda::settle();
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  EXPECT_EQ(fake_cuda::pending(), 2);
  fake_cuda::release(first);
  OK(cuEventSynchronize(event));
}

TEST_F(Streams, OnlyBlockingStreamsAndTheLegacyOneWaitForEachOther) {
  auto waits = [&](void* earlier, void* later) {
    fake_cuda::hold(earlier);
    void* event = recorded_in(later);
    fake_cuda::settle();
    bool waited = cuEventQuery(event) == CUDA_ERROR_NOT_READY;
    fake_cuda::release(earlier);
    fake_cuda::settle();
    return waited;
  };
  for (void* other : {new_stream(0), kPerThread}) EXPECT_TRUE(waits(nullptr, other) && waits(other, nullptr));
  EXPECT_FALSE(waits(nullptr, new_stream()) || waits(new_stream(), nullptr) || waits(new_stream(0), kPerThread));
  EXPECT_TRUE(waits(nullptr, reinterpret_cast<void*>(kLegacyStream)));
}

TEST_F(Streams, EachThreadHasItsOwnDefaultStream) {
  fake_cuda::hold(kPerThread);
  std::thread([this] {
    OK(cuCtxSetCurrent(contexts[0]));
    OK(cuEventSynchronize(recorded_in(kPerThread)));
  }).join();
  EXPECT_EQ(cuStreamQuery(kPerThread), CUDA_ERROR_NOT_READY);
}

TEST_F(Streams, TheSeedChoosesTheOrderOfIndependentWork) {
  std::vector<void*> streams = {new_stream(), new_stream(), new_stream(), new_stream()};
  uint64_t memory = on_device();
  auto winner = [&](uint64_t seed) {
    restart({.seed = seed, .finds_races = false});
    for (size_t index = 0; index < streams.size(); ++index) OK(cuMemsetD8Async(memory, index, 1, streams[index]));
    OK(cuCtxSynchronize());
    return at(memory, 1)[0];
  };
  std::set<std::byte> winners;
  for (uint64_t seed = 0; seed < 40; ++seed) winners.insert(winner(seed));
  EXPECT_EQ(winners.size(), streams.size());
}

TEST_F(Streams, WorkThatNobodyAsksForRunsInTheEndUnlessPaused) {
  restart({.lateness_ms = 1});
  uint64_t memory = on_device();
  fake_cuda::pause();
  OK(cuMemsetD8Async(memory, 7, kBytes, nullptr));
  fake_cuda::settle();
  EXPECT_EQ(at(memory), kPoisoned);
  fake_cuda::resume();
  EXPECT_TRUE(eventually([&] { return at(memory) == all(7); }));
}

TEST_F(Streams, AValueIsComparedCyclically) {
  void* stream = new_stream();
  auto* word = reinterpret_cast<uint32_t*>(pinned());
  std::atomic_ref(*word).store(UINT32_MAX);
  OK(cuStreamWaitValue32_v2(stream, number(word), 2, CU_STREAM_WAIT_VALUE_GEQ));
  fake_cuda::settle();
  EXPECT_EQ(fake_cuda::pending(), 1);
  std::atomic_ref(*word).store(3);
  OK(cuStreamSynchronize(stream));
  uint32_t pageable = 0;
  EXPECT_EQ(cuStreamWaitValue32_v2(stream, number(&pageable), 0, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_THAT(misuse(), HasSubstr("neither device memory nor pinned"));
}

TEST_F(Streams, WithOneQueueAWaitForLaterWorkIsADeadlock) {
  for (bool one_queue : {false, true}) {
    restart({.one_queue = one_queue, .deadlock_seconds = one_queue ? 0 : 60});
    void* waiter = new_stream();
    auto* flag = reinterpret_cast<uint32_t*>(pinned());
    *flag = 0;
    OK(cuStreamWaitValue32_v2(waiter, number(flag), 1, CU_STREAM_WAIT_VALUE_EQ));
    OK(cuStreamWriteValue32_v2(new_stream(), number(flag), 1, 0));
    fake_cuda::settle();
    EXPECT_EQ(cuStreamSynchronize(waiter), one_queue ? CUDA_ERROR_LAUNCH_TIMEOUT : CUDA_SUCCESS);
    std::atomic_ref(*flag).store(1);
  }
  EXPECT_THAT(misuse(), AllOf(HasSubstr("deadlock"), HasSubstr("is at cuStreamWaitValue32")));
}

TEST_F(Streams, WithOneQueueARunningKernelStopsOthersOnlyIfSomethingWaitsBehindIt) {
  restart({.one_queue = true});
  void* busy = new_stream();
  void* other = new_stream();
  fake_cuda::hold(busy);
  OK(cuEventSynchronize(recorded_in(other)));
  recorded_in(busy);
  void* stuck = recorded_in(other);
  fake_cuda::settle();
  EXPECT_EQ(cuEventQuery(stuck), CUDA_ERROR_NOT_READY);
  fake_cuda::release(busy);
  OK(cuEventSynchronize(stuck));
}

TEST_F(Streams, AHostFunctionMayNotCallTheDriver) {
  int result = CUDA_SUCCESS;
  OK(cuLaunchHostFunc(
      nullptr, [](void* into) { *static_cast<int*>(into) = cuCtxSynchronize(); }, &result));
  OK(cuStreamSynchronize(nullptr));
  EXPECT_EQ(result, CUDA_ERROR_NOT_PERMITTED);
  EXPECT_THAT(misuse(), HasSubstr("host function"));
}

TEST_F(Streams, ADestroyedStreamEndsItsWorkAndIsThenUnknown) {
  void* stream = new_stream();
  bool ran = false;
  fake_cuda::enqueue(stream, [&] { ran = true; });
  OK(cuStreamDestroy_v2(stream));
  EXPECT_FALSE(ran);
  OK(cuCtxSynchronize());
  EXPECT_TRUE(ran);
  EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_THAT(misuse(), HasSubstr("cuStreamQuery: the handle was destroyed"));
}

TEST_F(Streams, OnlyTimedEventsThatHaveEndedGiveATime) {
  void* first = recorded_in(nullptr);
  void* second = recorded_in(nullptr);
  void* untimed = recorded_in(nullptr, CU_EVENT_DISABLE_TIMING);
  float milliseconds = -1;
  EXPECT_EQ(cuEventElapsedTime_v2(&milliseconds, first, second), CUDA_ERROR_NOT_READY);
  OK(cuCtxSynchronize());
  EXPECT_EQ(cuEventElapsedTime_v2(&milliseconds, first, untimed), CUDA_ERROR_INVALID_HANDLE);
  OK(cuEventElapsedTime_v2(&milliseconds, first, second));
  EXPECT_GE(milliseconds, 0);
}

TEST_F(Streams, CapturedWorkRunsAtEachLaunchOnly) {
  void* stream = new_stream();
  int runs = 0;
  void* graph = nullptr;
  void* executable = nullptr;
  OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  fake_cuda::enqueue(stream, [&] { ++runs; });
  OK(cuStreamEndCapture(stream, &graph));
  OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
  OK(cuGraphDestroy(graph));
  for (int launch = 0; launch < 3; ++launch) OK(cuGraphLaunch(executable, stream));
  OK(cuStreamSynchronize(stream));
  EXPECT_EQ(runs, 3);
  OK(cuGraphExecDestroy(executable));
}

TEST_F(Streams, AnotherThreadSpoilsACaptureUnlessItIsRelaxed) {
  void* stream = new_stream();
  void* event = recorded_in(new_stream());
  OK(cuEventSynchronize(event));
  for (int mode : {CU_STREAM_CAPTURE_MODE_RELAXED, CU_STREAM_CAPTURE_MODE_GLOBAL}) {
    bool spoils = mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    OK(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    std::thread([&] {
      OK(cuThreadExchangeStreamCaptureMode(&mode));
      EXPECT_EQ(cuEventQuery(event), spoils ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS);
    }).join();
    void* graph = nullptr;
    EXPECT_EQ(cuStreamEndCapture(stream, &graph), spoils ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS);
    if (spoils) break;
    OK(cuGraphDestroy(graph));
  }
}

TEST_F(Streams, ManyThreadsShareTheDevice) {
  restart({.lateness_ms = 0});
  std::array<std::jthread, 4> threads;
  for (int index = 0; index < 4; ++index) {
    threads[index] = std::jthread([this, index] {
      OK(cuCtxSetCurrent(contexts[index % 2]));
      void* helper = new_stream();
      for (int round = 0; round < 50; ++round) {
        uint64_t memory = on_device();
        Bytes found(kBytes);
        OK(cuMemsetD8Async(memory, round, kBytes, helper));
        OK(cuStreamWaitEvent(kPerThread, recorded_in(helper), 0));
        OK(cuMemcpyDtoHAsync_v2(found.data(), memory, kBytes, kPerThread));
        EXPECT_EQ(found, all(round));
        OK(cuMemFree_v2(memory));
      }
    });
  }
}

}  // namespace
}  // namespace driver_test
