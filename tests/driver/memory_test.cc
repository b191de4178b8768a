#include <sys/syscall.h>
#include <unistd.h>

#include "tests/driver/rig.h"

namespace driver_test {
namespace {

using testing::HasSubstr;
using Memory = OnStandIn;

// The kernel meets the fault that the CPU would, and answers EFAULT.
bool host_can_read(uint64_t address) {
  std::array<int, 2> ends{};
  EXPECT_EQ(pipe(ends.data()), 0);
  bool could = syscall(SYS_write, ends[1], address, 1) == 1;
  for (int end : ends) close(end);
  return could;
}

template <class Value>
Value attribute(int which, uint64_t address) {
  Value value{};
  void* into = &value;
  OK(cuPointerGetAttributes(1, &which, &into, address));
  return value;
}

TEST_F(Memory, TheHostCannotTouchDeviceMemoryNorFreedPinnedMemory) {
  uint64_t memory = on_device();
  std::byte* host = pinned();
  EXPECT_FALSE(host_can_read(memory));
  EXPECT_TRUE(host_can_read(number(host)));
  EXPECT_EQ(at(memory), kPoisoned);
  EXPECT_EQ(at(number(host)), kPoisoned);
  OK(cuMemFreeHost(host));
  EXPECT_FALSE(host_can_read(number(host)));
}

TEST_F(Memory, CopiesOutsideAnAllocationAreReported) {
  uint64_t memory = on_device();
  uint64_t gone = on_device();
  OK(cuMemFree_v2(gone));
  std::byte* host = pinned();
  Bytes pageable(kBytes);
  auto refused = [&](int result, const char* why) {
    EXPECT_EQ(result, CUDA_ERROR_INVALID_VALUE);
    EXPECT_THAT(misuse(), HasSubstr(why));
  };
  refused(cuMemcpyHtoDAsync_v2(memory + 1, host, kBytes, nullptr), "run past the end");
  refused(cuMemcpyDtoHAsync_v2(host + 1, memory, kBytes, nullptr), "run past the end");
  refused(cuMemcpyAsync(memory - 1, number(host), 1, nullptr), "beside an allocation");
  refused(cuMemcpyAsync(number(host), gone, 1, nullptr), "were freed");
  refused(cuMemsetD8Async(number(pageable.data()), 0, 1, nullptr), "neither device memory nor pinned");
  refused(cuMemcpyHtoDAsync_v2(memory, pointer(memory + 8), 1, nullptr), "not the host's");
  refused(cuMemcpyDtoDAsync_v2(memory, memory + 8, 9, nullptr), "overlap");
  refused(cuMemFree_v2(gone), "freed twice");
  refused(cuMemFree_v2(number(host)), "not that of such an allocation");
}

TEST_F(Memory, WorkOnMemoryThatWasFreedMeanwhileIsReported) {
  uint64_t memory = on_device();
  OK(cuCtxPushCurrent_v2(contexts[1]));
  void* stream = new_stream();
  OK(cuMemcpyDtoDAsync_v2(on_device(), memory, kBytes, stream));
  OK(cuCtxPopCurrent_v2(nullptr));
  OK(cuMemFree_v2(memory));
  OK(cuStreamSynchronize(stream));
  EXPECT_THAT(misuse(), HasSubstr("which were freed"));
}

TEST_F(Memory, APageableSourceIsTakenAtOnceAndArrivesLate) {
  uint64_t memory = on_device();
  Bytes pageable = all(1);
  OK(cuMemcpyHtoD_v2(memory, pageable.data(), kBytes));
  std::ranges::fill(pageable, std::byte{2});
  EXPECT_EQ(at(memory), kPoisoned);
  OK(cuMemcpyDtoHAsync_v2(pageable.data(), memory, kBytes, nullptr));
  EXPECT_EQ(pageable, all(1));
  fake_cuda::Counts counts = fake_cuda::counts();
  EXPECT_EQ(counts.pageable_copies, 2);
  EXPECT_EQ(counts.bytes_to_device, kBytes);
  EXPECT_EQ(counts.bytes_to_host, kBytes);
}

TEST_F(Memory, TheCallsThatWaitOnHardwareWaitHere) {
  constexpr size_t kLarge = 1 << 20;
  void* stream = new_stream();
  uint64_t memory = on_device(kLarge);
  Bytes host(kLarge);
  EXPECT_FALSE(waits_for(stream, [&] { OK(cuMemcpyHtoDAsync_v2(memory, host.data(), 8, stream)); }));
  EXPECT_TRUE(waits_for(stream, [&] { OK(cuMemcpyHtoDAsync_v2(memory, host.data(), kLarge, stream)); }));
  EXPECT_TRUE(waits_for(stream, [&] { OK(cuMemcpyDtoHAsync_v2(host.data(), memory, 8, stream)); }));
  EXPECT_FALSE(waits_for(stream, [&] { OK(cuMemHostRegister_v2(host.data(), kLarge, 0)); }));
  EXPECT_EQ(cuMemHostRegister_v2(&host[8], 8, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  EXPECT_FALSE(waits_for(stream, [&] { OK(cuMemcpyDtoHAsync_v2(host.data(), memory, kLarge, stream)); }));
  EXPECT_TRUE(waits_for(stream, [&] { OK(cuMemHostUnregister(host.data())); }));
  EXPECT_TRUE(waits_for(stream, [&] { OK(cuMemFree_v2(memory)); }));
  EXPECT_TRUE(waits_for(stream, [] { OK(cuMemFreeHost(pinned())); }));
  EXPECT_FALSE(waits_for(stream, [] { on_device(); }));
  restart({.allocations_wait = true});
  EXPECT_TRUE(waits_for(stream, [] { on_device(); }));
}

TEST_F(Memory, EachDeviceHasItsOwnLimit) {
  restart({.memory = kBytes + 1});
  on_device();
  uint64_t address = 0;
  EXPECT_EQ(cuMemAlloc_v2(&address, 2), CUDA_ERROR_OUT_OF_MEMORY);
  OK(cuCtxSetCurrent(contexts[1]));
  on_device();
  pinned(5);
  EXPECT_EQ(fake_cuda::device_bytes(), 2 * kBytes);
  EXPECT_EQ(fake_cuda::pinned_bytes(), 5);
  EXPECT_EQ(fake_cuda::leaks(), "2 device allocation, 1 pinned allocation");
}

TEST_F(Memory, PointersTellWhatTheyAre) {
  OK(cuCtxSetCurrent(contexts[1]));
  uint64_t memory = on_device();
  int local = 0;
  EXPECT_EQ(attribute<int>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, memory + 9), CU_MEMORYTYPE_DEVICE);
  EXPECT_EQ(attribute<int>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, number(pinned())), CU_MEMORYTYPE_HOST);
  EXPECT_EQ(attribute<int>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, memory + kBytes), 0);
  EXPECT_EQ(cuPointerGetAttribute(&local, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, number(&local)), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(attribute<int>(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, memory), 1);
  EXPECT_EQ(attribute<void*>(CU_POINTER_ATTRIBUTE_CONTEXT, memory), contexts[1]);
  EXPECT_EQ(attribute<uint64_t>(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, memory + 9), memory);
  EXPECT_EQ(attribute<size_t>(CU_POINTER_ATTRIBUTE_RANGE_SIZE, memory + 9), kBytes);

  restart({.mapped_by_hand = true});
  uint64_t mapped = on_device();
  int yes = 1;
  EXPECT_EQ(attribute<void*>(CU_POINTER_ATTRIBUTE_CONTEXT, mapped), nullptr);
  EXPECT_EQ(cuPointerSetAttribute(&yes, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, mapped), CUDA_ERROR_NOT_SUPPORTED);
}

TEST_F(Memory, AnAddressThatComesBackHasAnotherBufferId) {
  restart({.reuses_addresses = true});
  constexpr size_t kUnusual = 777 << 10;
  uint64_t first = on_device(kUnusual);
  auto id = attribute<uint64_t>(CU_POINTER_ATTRIBUTE_BUFFER_ID, first);
  OK(cuMemFree_v2(first));
  EXPECT_EQ(on_device(kUnusual), first);
  EXPECT_NE(attribute<uint64_t>(CU_POINTER_ATTRIBUTE_BUFFER_ID, first), id);
}

}  // namespace
}  // namespace driver_test
