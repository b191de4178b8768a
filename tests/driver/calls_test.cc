#include <sys/wait.h>
#include <unistd.h>

#include "kernels/cuda/driver.h"
#include "tests/driver/rig.h"

namespace driver_test {
namespace {

using testing::HasSubstr;
using Calls = OnStandIn;

TEST_F(Calls, ItHasEveryFunctionOfSennitsTable) {
#define EXPECT_FOUND(symbol, ...) EXPECT_TRUE(sennit::cuda::driver().symbol) << #symbol;
  SENNIT_CUDA_DRIVER(EXPECT_FOUND)
}

TEST_F(Calls, ANewThreadHasNoContext) {
  void* stream = new_stream();
  uint64_t memory = on_device();
  std::thread([&] {
    uint64_t address = 0;
    EXPECT_EQ(cuMemAlloc_v2(&address, 1), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cuMemsetD8Async(memory, 0, 1, stream), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cuStreamQuery(nullptr), CUDA_ERROR_INVALID_CONTEXT);
    OK(cuStreamQuery(stream));
  }).join();
}

TEST_F(Calls, ObjectsOfAnotherContextAreReported) {
  void* stream = new_stream();
  void* event = recorded_in(stream);
  OK(cuCtxPushCurrent_v2(contexts[1]));
  EXPECT_EQ(cuMemsetD8Async(on_device(), 0, 1, stream), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_THAT(misuse(), HasSubstr("context is not current"));
  EXPECT_EQ(cuEventRecord(event, nullptr), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_THAT(misuse(), HasSubstr("another context"));
  OK(cuStreamWaitEvent(nullptr, event, 0));
  void* context = nullptr;
  OK(cuCtxPopCurrent_v2(&context));
  EXPECT_EQ(context, contexts[1]);
  OK(cuCtxGetCurrent(&context));
  EXPECT_EQ(context, contexts[0]);
}

TEST_F(Calls, TheLastReleaseEndsAContextAndAllInIt) {
  on_device();
  recorded_in(new_stream());
  EXPECT_EQ(fake_cuda::leaks(), "1 device allocation, 1 event, 1 stream");
  OK(cuDevicePrimaryCtxRelease_v2(0));
  EXPECT_EQ(fake_cuda::leaks(), "");
  EXPECT_EQ(fake_cuda::alive("context"), 1);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  OK(cuDevicePrimaryCtxRetain(contexts.data(), 0));
}

TEST_F(Calls, AForkedChildGetsNothing) {
  pid_t child = fork();
  if (child == 0)
    _exit(cuInit(0) == CUDA_ERROR_NOT_INITIALIZED && cuCtxSynchronize() == CUDA_ERROR_NOT_INITIALIZED ? 0 : 1);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  OK(cuCtxSynchronize());
}

TEST_F(Calls, ChosenCallsFail) {
  fake_cuda_reset("devices=2,fail=cuCtxSynchronize:719:1:2");
  EXPECT_EQ(fake_cuda::failures_pending(), 2);
  for (int result : {0, 719, 719, 0}) EXPECT_EQ(cuCtxSynchronize(), result);
  EXPECT_EQ(fake_cuda_count("cuCtxSynchronize"), 4);
  EXPECT_EQ(fake_cuda_count("device_waits"), 2);
}

TEST_F(Calls, ABrokenDeviceEndsWaitsAndDropsItsWork) {
  void* stream = new_stream();
  uint64_t memory = on_device();
  fake_cuda::hold(stream);
  OK(cuMemsetD8Async(memory, 7, kBytes, stream));
  std::jthread waiter([&] { EXPECT_EQ(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS); });
  EXPECT_TRUE(eventually([] { return fake_cuda::counts().waits == 1; }));
  fake_cuda::fail_device(CUDA_ERROR_ILLEGAL_ADDRESS);
  waiter.join();
  EXPECT_EQ(cuMemsetD8Async(memory, 7, kBytes, stream), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(at(memory), kPoisoned);
  EXPECT_EQ(fake_cuda::pending(), 0);
}

TEST_F(Calls, ABlockedCallStopsOnlyItsThread) {
  void* stream = new_stream();
  fake_cuda::block_call("cuStreamQuery");
  std::jthread caller([&] { OK(cuStreamQuery(stream)); });
  EXPECT_TRUE(eventually([] { return fake_cuda::blocked_calls() == 1; }));
  OK(cuStreamSynchronize(stream));
  fake_cuda::unblock_call("cuStreamQuery");
}

TEST(CallsDeathTest, MisuseEndsAProcessThatHasNoHandler) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH((cuInit(0), cuEventQuery(reinterpret_cast<void*>(64))), "fake CUDA: cuEventQuery: the handle");
}

}  // namespace
}  // namespace driver_test
