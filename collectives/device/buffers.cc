#include "collectives/device/buffers.h"

#include <array>
#include <map>
#include <mutex>

#include "base/error.h"

namespace sennit::device {
namespace {

using cuda::driver;

// NULL, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD.
bool is_default(cuda::Stream stream) { return reinterpret_cast<uintptr_t>(stream) <= 2; }

// Retains each just once.
cuda::Context primary_context(int ordinal) {
  static std::mutex mutex;
  static auto* const kKnown = new std::map<int, cuda::Context>;
  int count = 0;
  driver().cuDeviceGetCount(&count);
  if (ordinal >= count) fail(Fault::kInvalidArgument, "there is no GPU {}; CUDA shows {}", ordinal, count);
  std::scoped_lock lock(mutex);
  cuda::Context& context = (*kKnown)[ordinal];
  if (context == nullptr) context = cuda::primary_context(ordinal);
  return context;
}

void refuse_capture(cuda::Stream stream) {
  int status = cuda::kNotCapturing;
  cuda::Result result = driver().cuStreamIsCapturing.attempt(stream, &status);
  if (result == cuda::kCaptureImplicit || status != cuda::kNotCapturing) {
    fail(Fault::kInvalidArgument,
         "the stream is being captured, and sennit's operations cannot be part of a CUDA graph; make the call outside "
         "the capture");
  }
  if (result != cuda::kSuccess) cuda::fail_call("cuStreamIsCapturing", result);
}

}  // namespace

Allocation Allocation::at(cuda::Address address) {
  Allocation found;
  std::array names = {cuda::kPointerMemoryType, cuda::kPointerDevice,   cuda::kPointerRangeStart,
                      cuda::kPointerRangeSize,  cuda::kPointerBufferId, cuda::kPointerContext,
                      cuda::kPointerIsManaged};
  std::array<void*, names.size()> values = {&found.type,   &found.ordinal, &found.begin,
                                            &found.bytes,  &found.id,      static_cast<void*>(&found.context),
                                            &found.managed};
  cuda::Result result = driver().cuPointerGetAttributes.attempt(names.size(), names.data(), values.data(), address);
  if (result == cuda::kInvalidValue) return {};
  if (result != cuda::kSuccess) cuda::fail_call("cuPointerGetAttributes", result);
  return found;
}

std::optional<Allocation> examine(const void* data, uint64_t bytes, std::string_view name) {
  if (bytes == 0) return std::nullopt;
  cuda::Address address = cuda::address_of(data);
  Allocation first = Allocation::at(address);
  if (!first.on_gpu()) {
    fail(Fault::kInvalidArgument,
         "the {} at {} is not CUDA device memory; for host memory use the call without a stream", name, data);
  }
  if (bytes > first.begin + first.bytes - address || !Allocation::at(address + bytes - 1).on_gpu()) {
    fail(Fault::kInvalidArgument,
         "the {} at {} must hold {} bytes, but its allocation ends before that; check the count", name, data, bytes);
  }
  return first;
}

void require_mapped(const void* data) {
  cuda::Address on_device = 0;
  driver().cuPointerGetAttribute.attempt(&on_device, cuda::kPointerOnDevice, cuda::address_of(data));
  if (on_device != cuda::address_of(data)) {
    fail(Fault::kInvalidArgument, "the GPU cannot reach the host memory at {}; allocate it with cudaHostAlloc", data);
  }
}

int ordinal_of(cuda::Context context) {
  cuda::ContextScope scope(context);
  cuda::Device device = 0;
  driver().cuCtxGetDevice(&device);
  return device;
}

cuda::Context context_of(cuda::Stream stream, std::optional<int> ordinal) {
  cuda::Context context = nullptr;
  if (is_default(stream)) {
    driver().cuCtxGetCurrent(&context);
  } else {
    driver().cuStreamGetCtx(stream, &context);
  }
  if (ordinal && (context == nullptr || ordinal_of(context) != *ordinal)) {
    if (!is_default(stream)) {
      fail(Fault::kInvalidArgument, "the stream is on GPU {}, but the operation is on GPU {}; use a stream of that GPU",
           ordinal_of(context), *ordinal);
    }
    context = primary_context(*ordinal);
  }
  if (context == nullptr) {
    fail(Fault::kInvalidArgument, "a default stream needs a current CUDA context; call cudaSetDevice on this thread");
  }
  cuda::ContextScope scope(context);
  refuse_capture(stream);
  return context;
}

}  // namespace sennit::device
