// What PyTorch needs of CUDA 13's runtime for tensors, streams, events and its caching allocator, on top of the
// stand-in driver. Preload it. PyTorch's kernels cannot run: tests/python/fake_gpu.py replaces them.
//
// As in the real runtime, a thread has no context until a call needs one. These errors have the driver's numbers.
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <utility>
#include <vector>

#include "kernels/cuda/abi.h"
#include "tests/fake_cuda/control.h"

using namespace sennit::cuda;

#define DECLARE(name, ...) extern "C" Result name(__VA_ARGS__);
SENNIT_CUDA_DRIVER(DECLARE)

namespace {

constexpr int kVersion = 13020;

// The start of cudaDeviceProp.
struct Properties {
  char name[256];
  char identity[28];
  size_t memory;
  char limits[64];
  int major;
  int minor;
  size_t texture_alignments[2];
  int multiprocessors;
};

// The start of cudaPointerAttributes.
struct PointerAttributes {
  unsigned type;
  int device;
};

thread_local Result last_error = kSuccess;

Result noted(Result result) {
  if (result != kSuccess && result != kNotReady) last_error = result;
  return result;
}

Result bind(Device device) {
  Context primary = nullptr;
  Result result = cuInit(0);
  if (result == kSuccess) result = cuDevicePrimaryCtxRetain(&primary, device);
  return result == kSuccess ? cuCtxSetCurrent(primary) : result;
}

bool has_context() {
  Context current = nullptr;
  return cuInit(0) == kSuccess && cuCtxGetCurrent(&current) == kSuccess && current != nullptr;
}

template <class Function, class... Arguments>
Result in_context(Function function, Arguments... arguments) {
  Result result = has_context() ? kSuccess : bind(0);
  return noted(result == kSuccess ? function(arguments...) : result);
}

template <class T>
Result give(T* place, T value) {
  *place = value;
  return kSuccess;
}

struct Axis {
  int64_t size;
  int64_t to_stride;  // in bytes
  int64_t from_stride;
};

void copy_elements(std::byte* to, const std::byte* from, std::span<const Axis> axes, size_t element) {
  if (axes.empty()) {
    std::memmove(to, from, element);
    return;
  }
  for (int64_t index = 0; index < axes[0].size; ++index) {
    copy_elements(to + index * axes[0].to_stride, from + index * axes[0].from_stride, axes.subspan(1), element);
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): CUDA's names
#pragma GCC visibility push(default)
extern "C" {

Result cudaGetLastError() { return std::exchange(last_error, kSuccess); }
Result cudaPeekAtLastError() { return last_error; }
Result cudaDriverGetVersion(int* version) { return give(version, kVersion); }
Result cudaRuntimeGetVersion(int* version) { return give(version, kVersion); }

Result cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, uint64_t, int* missing) {
  *function = dlsym(RTLD_DEFAULT, name);
  return missing != nullptr ? give<int>(missing, *function == nullptr) : kSuccess;
}

Result cudaGetDeviceCount(int* count) {
  Result result = cuInit(0);
  return noted(result == kSuccess ? cuDeviceGetCount(count) : result);
}

Result cudaGetDevice(Device* device) { return has_context() ? noted(cuCtxGetDevice(device)) : give(device, 0); }
Result cudaSetDevice(Device device) { return noted(bind(device)); }
Result cudaDeviceSynchronize() { return in_context(cuCtxSynchronize); }
Result cudaDeviceCanAccessPeer(int* can, Device, Device) { return give(can, 0); }
Result cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return in_context(cuCtxGetStreamPriorityRange, least, greatest);
}

Result cudaGetDeviceProperties(Properties* properties, Device) {
  *properties = {"Stand-in", {}, fake_cuda::Options().memory, {}, 9, 0, {}, 132};
  return kSuccess;
}

Result cudaMalloc(Address* address, size_t bytes) { return in_context(cuMemAlloc_v2, address, bytes); }
Result cudaFree(Address address) { return address != 0 ? in_context(cuMemFree_v2, address) : kSuccess; }
Result cudaHostAlloc(void** address, size_t bytes, unsigned flags) {
  return in_context(cuMemHostAlloc, address, bytes, flags);
}
Result cudaFreeHost(void* address) { return in_context(cuMemFreeHost, address); }
Result cudaMemGetInfo(size_t* free, size_t* total) { return in_context(cuMemGetInfo_v2, free, total); }

Result cudaPointerGetAttributes(PointerAttributes* attributes, Address address) {
  *attributes = {};
  int wanted[] = {kPointerMemoryType, kPointerDevice};
  void* places[] = {&attributes->type, &attributes->device};
  return in_context(cuPointerGetAttributes, 2U, wanted, places, address);
}

Result cudaMemcpyAsync(Address to, Address from, size_t bytes, int /*direction*/, Stream stream) {
  return in_context(cuMemcpyAsync, to, from, bytes, stream);
}

Result cudaStreamCreateWithPriority(Stream* stream, unsigned flags, int priority) {
  return in_context(cuStreamCreateWithPriority, stream, flags, priority);
}
Result cudaStreamQuery(Stream stream) { return in_context(cuStreamQuery, stream); }
Result cudaStreamSynchronize(Stream stream) { return in_context(cuStreamSynchronize, stream); }
Result cudaStreamWaitEvent(Stream stream, Event event, unsigned flags) {
  return in_context(cuStreamWaitEvent, stream, event, flags);
}
Result cudaStreamIsCapturing(Stream stream, int* status) { return in_context(cuStreamIsCapturing, stream, status); }
Result cudaStreamGetCaptureInfo(Stream stream, int* status) { return cudaStreamIsCapturing(stream, status); }
Result cudaThreadExchangeStreamCaptureMode(int* mode) { return noted(cuThreadExchangeStreamCaptureMode(mode)); }

Result cudaEventCreateWithFlags(Event* event, unsigned flags) { return in_context(cuEventCreate, event, flags); }
Result cudaEventDestroy(Event event) { return in_context(cuEventDestroy_v2, event); }
Result cudaEventRecord(Event event, Stream stream) { return in_context(cuEventRecord, event, stream); }
Result cudaEventRecordWithFlags(Event event, Stream stream, unsigned) { return cudaEventRecord(event, stream); }
Result cudaEventQuery(Event event) { return in_context(cuEventQuery, event); }
Result cudaEventSynchronize(Event event) { return in_context(cuEventSynchronize, event); }
Result cudaEventElapsedTime(float* milliseconds, Event start, Event end) {
  return in_context(cuEventElapsedTime, milliseconds, start, end);
}

// PyTorch asks for the last error after each launch.
Result cudaLaunchKernel() { return noted(kNoBinaryForGpu); }
Result __cudaLaunchKernel() { return cudaLaunchKernel(); }

// A kernel that copies a strided tensor. `to` and `from` are where the host reaches the two.
Result fake_cudart_copy(Stream stream, std::byte* to, const std::byte* from, const Axis* axes, size_t dimensions,
                        size_t element) {
  return in_context([&] {
    fake_cuda::enqueue(stream,
                       [=, all = std::vector(axes, axes + dimensions)] { copy_elements(to, from, all, element); });
    return kSuccess;
  });
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
