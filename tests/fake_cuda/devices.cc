// Devices, their primary contexts, and each thread's stack of current contexts.
#include <algorithm>
#include <cstdio>

#include "tests/fake_cuda/gpu.h"

namespace fake_cuda {
namespace {

constexpr int kFirstBus = 0x1b;

// Without a destructor, so that it outlives those of the thread's other variables.
struct ContextStack {
  std::array<Context*, 32> entries{};
  size_t depth = 0;

  Context* top() const { return depth > 0 ? entries[depth - 1] : nullptr; }
};
thread_local ContextStack stack;

Context& primary_of(int device) {
  require(device >= 0 && device < gpu().options.devices, CUDA_ERROR_INVALID_DEVICE);
  return gpu().contexts[device];
}

Context* context_named(void* handle) {
  for (Context& context : gpu().contexts) {
    if (&context == handle) return &context;
  }
  refuse(CUDA_ERROR_INVALID_CONTEXT);
}

int attribute_of(int device, int attribute) {
  const Options& options = gpu().options;
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 8;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 1 << 20;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return kFirstBus + device;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return options.compute / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return options.compute % 10;
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED: return options.dma_buffers ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
      return options.orders_rdma_writes ? CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER : 0;
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS: return 1;
    default: return 0;
  }
}

// As the last release of a primary context does.
void destroy(Context& context) {
  Gpu& state = gpu();
  if (state.broken == CUDA_SUCCESS) wait_for_device(&context);
  free_all_of(context);
  state.streams.drop_all_of(context);
  state.events.drop_all_of(context);
  state.modules.drop_all_of(context);
  state.functions.drop_all_of(context);
  context.legacy.reset();
  context.per_thread.clear();
  context.blocking.clear();
}

}  // namespace

Context& current_context() {
  require(stack.top() != nullptr, CUDA_ERROR_INVALID_CONTEXT);
  require(stack.top()->references > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return *stack.top();
}

int cuDriverGetVersion(int* version) {
  return call("cuDriverGetVersion", Needs::kNothing, [&] { *version = 13000; });
}

int cuDeviceGetCount(int* count) {
  return call("cuDeviceGetCount", Needs::kDriver, [&] { *count = gpu().options.devices; });
}

int cuDeviceGet(int* device, int ordinal) {
  return call("cuDeviceGet", Needs::kDriver, [&] {
    primary_of(ordinal);
    *device = ordinal;
  });
}

int cuDeviceGetName(char* name, int size, int device) {
  return call("cuDeviceGetName", Needs::kDriver, [&] {
    primary_of(device);
    std::snprintf(name, size, "Stand-in GPU");
  });
}

int cuDeviceGetPCIBusId(char* name, int size, int device) {
  return call("cuDeviceGetPCIBusId", Needs::kDriver, [&] {
    primary_of(device);
    std::snprintf(name, size, "0000:%02X:00.0", kFirstBus + device);
  });
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return call("cuDeviceGetAttribute", Needs::kDriver, [&] {
    primary_of(device);
    *value = attribute_of(device, attribute);
  });
}

int cuDeviceTotalMem_v2(size_t* bytes, int device) {
  return call("cuDeviceTotalMem", Needs::kDriver, [&] {
    primary_of(device);
    *bytes = gpu().options.memory;
  });
}

int cuDevicePrimaryCtxRetain(void** handle, int device) {
  return call("cuDevicePrimaryCtxRetain", Needs::kDriver, [&] {
    Context& context = primary_of(device);
    if (context.references++ == 0) {
      context.device = device;
      context.id = ++gpu().last_number;
      context.legacy = std::make_shared<Stream>(Stream{.context = &context});
    }
    *handle = &context;
  });
}

int cuDevicePrimaryCtxRelease_v2(int device) {
  return call("cuDevicePrimaryCtxRelease", Needs::kDriver, [&] {
    Context& context = primary_of(device);
    if (context.references == 0) misuse(CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    if (context.references == 1) destroy(context);
    --context.references;
  });
}

int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  return call("cuDevicePrimaryCtxGetState", Needs::kDriver, [&] {
    *active = primary_of(device).references > 0 ? 1 : 0;
    *flags = 0;
  });
}

int cuCtxSetCurrent(void* handle) {
  return call("cuCtxSetCurrent", Needs::kDriver, [&] {
    Context* context = handle != nullptr ? context_named(handle) : nullptr;
    if (stack.depth > 0) --stack.depth;
    if (context != nullptr) stack.entries[stack.depth++] = context;
  });
}

int cuCtxGetCurrent(void** handle) {
  return call("cuCtxGetCurrent", Needs::kDriver, [&] { *handle = stack.top(); });
}

int cuCtxPushCurrent_v2(void* handle) {
  return call("cuCtxPushCurrent", Needs::kDriver, [&] {
    Context* context = context_named(handle);
    if (stack.depth == stack.entries.size()) misuse(CUDA_ERROR_INVALID_VALUE, "contexts are pushed and never popped");
    stack.entries[stack.depth++] = context;
  });
}

int cuCtxPopCurrent_v2(void** handle) {
  return call("cuCtxPopCurrent", Needs::kDriver, [&] {
    if (stack.depth == 0) misuse(CUDA_ERROR_INVALID_CONTEXT, "no context is current");
    if (handle != nullptr) *handle = stack.top();
    --stack.depth;
  });
}

int cuCtxGetDevice(int* device) {
  return call("cuCtxGetDevice", Needs::kDriver, [&] { *device = current_context().device; });
}

int cuCtxGetId(void* handle, unsigned long long* id) {
  return call("cuCtxGetId", Needs::kDriver, [&] {
    const Context& context = handle != nullptr ? *context_named(handle) : current_context();
    require(context.references > 0, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    *id = context.id;
  });
}

int cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return call("cuCtxGetStreamPriorityRange", [&] {
    current_context();
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = kGreatestPriority;
  });
}

int cuCtxSynchronize() {
  return call("cuCtxSynchronize", [&] {
    forbid_during_capture();
    wait_for_device(&current_context());
  });
}

}  // namespace fake_cuda
