#include <cstring>

#include "kernels/cuda/launcher.h"
#include "tests/driver/rig.h"

namespace driver_test {
namespace {

using testing::HasSubstr;
namespace cuda = sennit::cuda;

class Launches : public OnStandIn {
 protected:
  void SetUp() override {
    OnStandIn::SetUp();
    if (!cuda::has_kernels()) GTEST_SKIP() << "the build found no nvcc";
    launcher = std::make_unique<cuda::Launcher>(static_cast<cuda::Context>(contexts[0]), 3);
  }

  void TearDown() override {
    launcher.reset();
    OnStandIn::TearDown();
  }

  void add(uint64_t left, uint64_t right, uint64_t output, size_t bytes, void* stream) const {
    std::array<const void*, 2> inputs = {pointer(left), pointer(right)};
    launcher->reduce({sennit::DataType::kUint8, sennit::ReduceOp::kSum}, inputs, bytes, pointer(output), nullptr,
                     static_cast<cuda::Stream>(stream));
  }

  std::unique_ptr<cuda::Launcher> launcher;
};

TEST_F(Launches, AKernelRunsLateOnDeviceAndPinnedMemory) {
  constexpr size_t kLarge = 200'001;
  uint64_t memory = on_device(kLarge);
  std::byte* host = pinned(kLarge);
  std::memset(host, 3, kLarge);
  OK(cuMemsetD8Async(memory, 4, kLarge, nullptr));
  add(memory, number(host), memory, kLarge, nullptr);
  EXPECT_EQ(at(memory), kPoisoned);
  OK(cuStreamSynchronize(nullptr));
  EXPECT_EQ(at(memory, kLarge), all(7, kLarge));
  EXPECT_EQ(fake_cuda::counts().launches, 1);
  EXPECT_EQ(fake_cuda::counts().most_blocks, 3);
}

TEST_F(Launches, AStrayAccessIsReportedAndBreaksTheDevice) {
  uint64_t memory = on_device();
  uint64_t gone = on_device();
  OK(cuMemFree_v2(gone));
  Bytes pageable(kBytes);
  OK(cuCtxPushCurrent_v2(contexts[1]));
  uint64_t foreign = on_device();
  OK(cuCtxPopCurrent_v2(nullptr));
  for (auto [input, why] : {std::pair(on_device(kBytes - 1), "beside an allocation"), std::pair(gone, "were freed"),
                            std::pair(number(pageable.data()), "nor pinned"), std::pair(foreign, "another GPU's")}) {
    add(memory, input, memory, kBytes, nullptr);
    EXPECT_EQ(cuStreamSynchronize(nullptr), CUDA_ERROR_ILLEGAL_ADDRESS);
    EXPECT_THAT(misuse(), HasSubstr(why));
    restart({});
  }
}

TEST_F(Launches, KernelsRaceOnlyIfTheirBytesMeet) {
  for (size_t shared : {0, 1}) {
    uint64_t memory = on_device(3 * kBytes);
    add(memory, memory + 2 * kBytes, memory, kBytes - 3, new_stream());
    OK(cuMemsetD8Async(memory + kBytes - 3, 0, kBytes + 3 + shared, new_stream()));
    OK(cuCtxSynchronize());
    EXPECT_EQ(misuse().find("race") != std::string::npos, shared > 0);
  }
}

TEST_F(Launches, LoadingWaitsForTheDevice) {
  void* stream = new_stream();
  uint32_t image = 0;
  void* module = nullptr;
  void* function = nullptr;
  EXPECT_EQ(cuModuleLoadData(&module, &image), CUDA_ERROR_INVALID_IMAGE);
  image = 0xba55ed50;
  auto get_function = [&] { OK(cuModuleGetFunction(&function, module, "sennit_CopyMany")); };
  EXPECT_TRUE(waits_for(stream, [&] { OK(cuModuleLoadData(&module, &image)); }));
  EXPECT_TRUE(waits_for(stream, get_function));
  EXPECT_FALSE(waits_for(stream, get_function));
  EXPECT_EQ(cuModuleGetFunction(&function, module, "absent"), CUDA_ERROR_NOT_FOUND);
  EXPECT_TRUE(waits_for(stream, [&] { OK(cuModuleUnload(module)); }));
}

}  // namespace
}  // namespace driver_test
