// What the launcher asks of the driver, on the stand-in.
#include "kernels/cuda/launcher.h"

#include <gtest/gtest.h>

#include <array>

#include "tests/fake_cuda/control.h"
#include "tests/support/fails_with.h"

namespace sennit::cuda {
namespace {

using sennit::test::fails_with;

class Launching : public testing::Test {
 protected:
  void SetUp() override {
    fake_cuda::reset();
    context = primary_context(0);
    if (has_kernels()) return;
    ASSERT_TRUE(fails_with([&] { Launcher(context, 1); }, Fault::kSystem, {"without nvcc", "make deps-cuda"}));
    GTEST_SKIP() << "built without nvcc";
  }

  void TearDown() override {
    EXPECT_EQ(fake_cuda::leaks(), "");
    EXPECT_EQ(fake_cuda::alive("module"), 0);
  }

  Context context = nullptr;
};

// What makes it safe beside a kernel of NCCL's that spins until the reduction is done.
TEST_F(Launching, NeitherLoadsNorAllocatesNorWaits) {
  const Launcher launcher(context, 3);
  const OwnedStream spinning = make_stream(context);
  const OwnedStream stream = make_stream(context, true);
  const PinnedMemory memory = allocate_pinned(context, 5 * sizeof(float));
  const std::span values(reinterpret_cast<float*>(memory.get()), 5);
  values[0] = 1;
  const float half = 0.5;
  const ContextScope scope(context);
  fake_cuda::hold(spinning.get());
  const fake_cuda::Counts before = fake_cuda::counts();

  launcher.reduce({}, std::vector<const void*>(1000, memory.get()), 1, &values[1], nullptr, stream.get());
  launcher.scale(DataType::kFloat32, &values[1], &half, 1, &values[2], stream.get());
  launcher.convert(DataType::kFloat32, &values[2], 3, 1, DataType::kFloat32, &values[3], stream.get());
  launcher.pack(std::array{Piece{&values[3], 16, 4}}, memory.get(), stream.get());

  const fake_cuda::Counts after = fake_cuda::counts();
  EXPECT_EQ(after.loads, before.loads);
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_EQ(after.waits, before.waits);
  driver().cuStreamSynchronize(stream.get());
  EXPECT_EQ(values[4], 1500);
  fake_cuda::release(spinning.get());
}

TEST_F(Launching, NeedsNoCurrentContextAndLeavesNone) {
  {
    const Launcher launcher(context, 1);
    const OwnedStream stream = make_stream(context);
    const DeviceMemory memory = allocate_device(context, 64);
    launcher.reduce({}, std::vector<const void*>(200, memory.get()), 16, memory.get(), nullptr, stream.get());
  }
  Context current = context;
  driver().cuCtxGetCurrent(&current);
  EXPECT_EQ(current, nullptr);
}

TEST_F(Launching, SaysWhyKernelsDoNotLoad) {
  for (const char* call : {"cuModuleLoadData", "cuModuleGetFunction"}) {
    fake_cuda::fail_call(call, kNoBinaryForGpu);
    EXPECT_TRUE(fails_with([&] { Launcher(context, 1); }, Fault::kSystem,
                           {"CUDA error 209", "compute capability 8.0", "this GPU has 9.0", "NVCC"}));
  }
}

TEST_F(Launching, ReportsAFailedCall) {
  fake_cuda::fail_call("cuMemAlloc", kOutOfMemory);
  EXPECT_TRUE(fails_with([&] { Launcher(context, 1); }, Fault::kSystem, {"cannot allocate", "CUDA error 2"}));
  const Launcher launcher(context, 1);
  const DeviceMemory memory = allocate_device(context, 64);
  fake_cuda::fail_call("cuLaunchKernel", kInvalidValue);
  EXPECT_TRUE(fails_with(
      [&] {
        launcher.pack(std::array{Piece{memory.get(), 32, 32}}, memory.get(), nullptr);
      },
      Fault::kSystem, {"cuLaunchKernel failed", "CUDA error 1"}));
}

}  // namespace
}  // namespace sennit::cuda
