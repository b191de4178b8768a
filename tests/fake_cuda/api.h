#pragma once

#include <cstddef>
#include <cstdint>

// The part of cuda.h that the stand-in has. Handles are void* and enumerations are ints; a test compares it with
// cuda.h.
// clang-format off
#define FAKE_CUDA_CONSTANTS(F)                                    \
  F(CUDA_SUCCESS, 0)                                              \
  F(CUDA_ERROR_INVALID_VALUE, 1)                                  \
  F(CUDA_ERROR_OUT_OF_MEMORY, 2)                                  \
  F(CUDA_ERROR_NOT_INITIALIZED, 3)                                \
  F(CUDA_ERROR_NO_DEVICE, 100)                                    \
  F(CUDA_ERROR_INVALID_DEVICE, 101)                               \
  F(CUDA_ERROR_INVALID_IMAGE, 200)                                \
  F(CUDA_ERROR_INVALID_CONTEXT, 201)                              \
  F(CUDA_ERROR_NO_BINARY_FOR_GPU, 209)                            \
  F(CUDA_ERROR_INVALID_HANDLE, 400)                               \
  F(CUDA_ERROR_ILLEGAL_STATE, 401)                                \
  F(CUDA_ERROR_NOT_FOUND, 500)                                    \
  F(CUDA_ERROR_NOT_READY, 600)                                    \
  F(CUDA_ERROR_ILLEGAL_ADDRESS, 700)                              \
  F(CUDA_ERROR_LAUNCH_TIMEOUT, 702)                               \
  F(CUDA_ERROR_CONTEXT_IS_DESTROYED, 709)                         \
  F(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712)               \
  F(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, 713)                   \
  F(CUDA_ERROR_LAUNCH_FAILED, 719)                                \
  F(CUDA_ERROR_NOT_PERMITTED, 800)                                \
  F(CUDA_ERROR_NOT_SUPPORTED, 801)                                \
  F(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900)                   \
  F(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, 901)                   \
  F(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)                      \
  F(CUDA_ERROR_UNKNOWN, 999)                                      \
  F(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)                 \
  F(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)                 \
  F(CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 19)                  \
  F(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, 20)                         \
  F(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, 33)                           \
  F(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, 34)                        \
  F(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38)                        \
  F(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 39)       \
  F(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 41)                   \
  F(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, 50)                        \
  F(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)             \
  F(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)             \
  F(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 91) \
  F(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, 118)     \
  F(CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER, 100)                \
  F(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, 122)       \
  F(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 124)                   \
  F(CU_POINTER_ATTRIBUTE_CONTEXT, 1)                              \
  F(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                          \
  F(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, 3)                       \
  F(CU_POINTER_ATTRIBUTE_HOST_POINTER, 4)                         \
  F(CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, 6)                          \
  F(CU_POINTER_ATTRIBUTE_BUFFER_ID, 7)                            \
  F(CU_POINTER_ATTRIBUTE_IS_MANAGED, 8)                           \
  F(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                       \
  F(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, 11)                    \
  F(CU_POINTER_ATTRIBUTE_RANGE_SIZE, 12)                          \
  F(CU_MEMORYTYPE_HOST, 1)                                        \
  F(CU_MEMORYTYPE_DEVICE, 2)                                      \
  F(CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 1)                       \
  F(CU_MODULE_EAGER_LOADING, 1)                                   \
  F(CU_MODULE_LAZY_LOADING, 2)                                    \
  F(CU_STREAM_NON_BLOCKING, 1)                                    \
  F(CU_EVENT_DISABLE_TIMING, 2)                                   \
  F(CU_STREAM_WAIT_VALUE_GEQ, 0)                                  \
  F(CU_STREAM_WAIT_VALUE_EQ, 1)                                   \
  F(CU_STREAM_WAIT_VALUE_AND, 2)                                  \
  F(CU_STREAM_WAIT_VALUE_NOR, 3)                                  \
  F(CU_STREAM_CAPTURE_MODE_GLOBAL, 0)                             \
  F(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)                       \
  F(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                            \
  F(CU_STREAM_CAPTURE_STATUS_NONE, 0)                             \
  F(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                           \
  F(CU_STREAM_CAPTURE_STATUS_INVALIDATED, 2)

#define FAKE_CUDA_FUNCTIONS(F)                                                                      \
  F(cuInit, unsigned)                                                                               \
  F(cuDriverGetVersion, int*)                                                                       \
  F(cuGetErrorName, int, const char**)                                                              \
  F(cuGetErrorString, int, const char**)                                                            \
  F(cuDeviceGetCount, int*)                                                                         \
  F(cuDeviceGet, int*, int)                                                                         \
  F(cuDeviceGetName, char*, int, int)                                                               \
  F(cuDeviceGetPCIBusId, char*, int, int)                                                           \
  F(cuDeviceGetAttribute, int*, int, int)                                                           \
  F(cuDeviceTotalMem_v2, size_t*, int)                                                              \
  F(cuDevicePrimaryCtxRetain, void**, int)                                                          \
  F(cuDevicePrimaryCtxRelease_v2, int)                                                              \
  F(cuDevicePrimaryCtxGetState, int, unsigned*, int*)                                               \
  F(cuCtxSetCurrent, void*)                                                                         \
  F(cuCtxGetCurrent, void**)                                                                        \
  F(cuCtxPushCurrent_v2, void*)                                                                     \
  F(cuCtxPopCurrent_v2, void**)                                                                     \
  F(cuCtxGetDevice, int*)                                                                           \
  F(cuCtxGetId, void*, unsigned long long*)                                                         \
  F(cuCtxGetStreamPriorityRange, int*, int*)                                                        \
  F(cuCtxSynchronize, void)                                                                         \
  F(cuMemGetInfo_v2, size_t*, size_t*)                                                              \
  F(cuMemAlloc_v2, uint64_t*, size_t)                                                               \
  F(cuMemAllocManaged, uint64_t*, size_t, unsigned)                                                 \
  F(cuMemFree_v2, uint64_t)                                                                         \
  F(cuMemHostAlloc, void**, size_t, unsigned)                                                       \
  F(cuMemAllocHost_v2, void**, size_t)                                                              \
  F(cuMemFreeHost, void*)                                                                           \
  F(cuMemHostRegister_v2, void*, size_t, unsigned)                                                  \
  F(cuMemHostUnregister, void*)                                                                     \
  F(cuMemHostGetDevicePointer_v2, uint64_t*, void*, unsigned)                                       \
  F(cuMemGetHandleForAddressRange, void*, uint64_t, size_t, int, unsigned long long)                \
  F(cuPointerGetAttribute, void*, int, uint64_t)                                                    \
  F(cuPointerGetAttributes, unsigned, int*, void**, uint64_t)                                       \
  F(cuPointerSetAttribute, const void*, int, uint64_t)                                              \
  F(cuMemcpy, uint64_t, uint64_t, size_t)                                                           \
  F(cuMemcpyHtoD_v2, uint64_t, const void*, size_t)                                                 \
  F(cuMemcpyDtoH_v2, void*, uint64_t, size_t)                                                       \
  F(cuMemcpyDtoD_v2, uint64_t, uint64_t, size_t)                                                    \
  F(cuMemcpyAsync, uint64_t, uint64_t, size_t, void*)                                               \
  F(cuMemcpyHtoDAsync_v2, uint64_t, const void*, size_t, void*)                                     \
  F(cuMemcpyDtoHAsync_v2, void*, uint64_t, size_t, void*)                                           \
  F(cuMemcpyDtoDAsync_v2, uint64_t, uint64_t, size_t, void*)                                        \
  F(cuMemsetD8_v2, uint64_t, unsigned char, size_t)                                                 \
  F(cuMemsetD8Async, uint64_t, unsigned char, size_t, void*)                                        \
  F(cuStreamCreate, void**, unsigned)                                                               \
  F(cuStreamCreateWithPriority, void**, unsigned, int)                                              \
  F(cuStreamDestroy_v2, void*)                                                                      \
  F(cuStreamGetCtx, void*, void**)                                                                  \
  F(cuStreamGetPriority, void*, int*)                                                               \
  F(cuStreamQuery, void*)                                                                           \
  F(cuStreamSynchronize, void*)                                                                     \
  F(cuStreamWaitEvent, void*, void*, unsigned)                                                      \
  F(cuStreamWaitValue32_v2, void*, uint64_t, uint32_t, unsigned)                                    \
  F(cuStreamWaitValue64_v2, void*, uint64_t, uint64_t, unsigned)                                    \
  F(cuStreamWriteValue32_v2, void*, uint64_t, uint32_t, unsigned)                                   \
  F(cuStreamWriteValue64_v2, void*, uint64_t, uint64_t, unsigned)                                   \
  F(cuLaunchHostFunc, void*, void (*)(void*), void*)                                                \
  F(cuEventCreate, void**, unsigned)                                                                \
  F(cuEventDestroy_v2, void*)                                                                       \
  F(cuEventRecord, void*, void*)                                                                    \
  F(cuEventQuery, void*)                                                                            \
  F(cuEventSynchronize, void*)                                                                      \
  F(cuEventElapsedTime_v2, float*, void*, void*)                                                    \
  F(cuThreadExchangeStreamCaptureMode, int*)                                                        \
  F(cuStreamIsCapturing, void*, int*)                                                               \
  F(cuStreamBeginCapture_v2, void*, int)                                                            \
  F(cuStreamEndCapture, void*, void**)                                                              \
  F(cuGraphInstantiateWithFlags, void**, void*, unsigned long long)                                 \
  F(cuGraphLaunch, void*, void*)                                                                    \
  F(cuGraphExecDestroy, void*)                                                                      \
  F(cuGraphDestroy, void*)                                                                          \
  F(cuModuleLoadData, void**, const void*)                                                          \
  F(cuModuleGetLoadingMode, int*)                                                                   \
  F(cuModuleUnload, void*)                                                                          \
  F(cuModuleGetFunction, void**, void*, const char*)                                                \
  F(cuLaunchKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**)
// clang-format on

namespace fake_cuda::api {

#define FAKE_CUDA_DEFINE(name, value) inline constexpr int name = value;
FAKE_CUDA_CONSTANTS(FAKE_CUDA_DEFINE)
#undef FAKE_CUDA_DEFINE

inline constexpr uintptr_t kLegacyStream = 1;
inline constexpr uintptr_t kPerThreadStream = 2;

}  // namespace fake_cuda::api
