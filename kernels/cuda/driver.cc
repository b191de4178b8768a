#include "kernels/cuda/driver.h"

#include <dlfcn.h>

#include "base/error.h"

namespace sennit::cuda {
namespace {

std::string describe_with(const Driver& cuda, Result result) {
  const char* words = nullptr;
  const bool known = cuda.cuGetErrorString.attempt(result, &words) == kSuccess && words != nullptr;
  return text("{} (CUDA error {})", known ? words : "unknown error", result);
}

// Never closed: the driver does not expect to be unloaded.
Driver open_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail(Fault::kSystem, "cannot load the CUDA driver: {}. Device buffers need NVIDIA's driver and a GPU", dlerror());
  }
  Driver cuda;
#define SENNIT_FIND(symbol, ...) \
  cuda.symbol.address = reinterpret_cast<decltype(cuda.symbol.address)>(dlsym(library, #symbol));
  SENNIT_CUDA_DRIVER(SENNIT_FIND)
#undef SENNIT_FIND
  if (const Result result = cuda.cuInit.attempt(0); result != kSuccess) {
    fail(Fault::kSystem, "cannot start the CUDA driver: {}. Check nvidia-smi and CUDA_VISIBLE_DEVICES",
         describe_with(cuda, result));
  }
  return cuda;
}

void pop_context() {
  Context popped = nullptr;
  driver().cuCtxPopCurrent_v2.attempt(&popped);
}

template <class Handle>
void release(Context context, const Entry<Handle>& destroy, Handle handle) {
  if (driver().cuCtxPushCurrent_v2.attempt(context) != kSuccess) return;
  destroy.attempt(handle);
  pop_context();
}

}  // namespace

const Driver& driver() {
  static const Driver cuda = open_driver();
  return cuda;
}

std::string describe(Result result) { return describe_with(driver(), result); }

void fail_call(const char* function, Result result) {
  fail(Fault::kSystem, "{} failed: {}", function, describe(result));
}

ContextScope::ContextScope(Context context) { driver().cuCtxPushCurrent_v2(context); }
ContextScope::~ContextScope() { pop_context(); }

Context primary_context(int ordinal) {
  Device device = 0;
  driver().cuDeviceGet(&device, ordinal);
  Context context = nullptr;
  driver().cuDevicePrimaryCtxRetain(&context, device);
  return context;
}

void Release::operator()(Stream stream) const { release(context, driver().cuStreamDestroy_v2, stream); }
void Release::operator()(Event event) const { release(context, driver().cuEventDestroy_v2, event); }
void Release::operator()(Module module) const { release(context, driver().cuModuleUnload, module); }
void Release::operator()(std::byte* device_memory) const {
  release(context, driver().cuMemFree_v2, address_of(device_memory));
}
void ReleasePinned::operator()(std::byte* memory) const { release<void*>(context, driver().cuMemFreeHost, memory); }

OwnedStream make_stream(Context context, bool urgent) {
  const ContextScope scope(context);
  int least = 0;
  int greatest = 0;
  driver().cuCtxGetStreamPriorityRange(&least, &greatest);
  Stream stream = nullptr;
  driver().cuStreamCreateWithPriority(&stream, kNonBlockingStream, urgent ? greatest : least);
  return {stream, Release{context}};
}

OwnedEvent make_event(Context context, unsigned flags) {
  const ContextScope scope(context);
  Event event = nullptr;
  driver().cuEventCreate(&event, flags);
  return {event, Release{context}};
}

DeviceMemory allocate_device(Context context, size_t bytes) {
  if (bytes == 0) return nullptr;
  const ContextScope scope(context);
  Address address = 0;
  if (const Result result = driver().cuMemAlloc_v2.attempt(&address, bytes); result != kSuccess) {
    fail(Fault::kSystem, "cannot allocate {} bytes of GPU memory: {}", bytes, describe(result));
  }
  return {pointer_to(address), Release{context}};
}

PinnedMemory allocate_pinned(Context context, size_t bytes) {
  if (bytes == 0) return nullptr;
  const ContextScope scope(context);
  void* memory = nullptr;
  if (const Result result = driver().cuMemHostAlloc.attempt(&memory, bytes, kPortable | kDeviceMap);
      result != kSuccess) {
    fail(Fault::kSystem, "cannot allocate {} bytes of pinned memory: {}", bytes, describe(result));
  }
  return {static_cast<std::byte*>(memory), ReleasePinned{context}};
}

}  // namespace sennit::cuda
