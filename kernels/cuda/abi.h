#pragma once

#include <cstddef>
#include <cstdint>

// What sennit needs of cuda.h, declared here so that the build does not. A test compares the two: it reads the name
// in each constant's comment.
namespace sennit::cuda {

using Result = int;
using Device = int;
using Address = uint64_t;
using Context = struct ContextHandle*;
using Stream = struct StreamHandle*;
using Event = struct EventHandle*;
using Module = struct ModuleHandle*;
using Function = struct FunctionHandle*;
using Graph = struct GraphHandle*;
using GraphExec = struct GraphExecHandle*;

inline Address address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
inline std::byte* pointer_to(Address address) { return reinterpret_cast<std::byte*>(address); }

inline constexpr Result kSuccess = 0;            // CUDA_SUCCESS
inline constexpr Result kInvalidValue = 1;       // CUDA_ERROR_INVALID_VALUE
inline constexpr Result kOutOfMemory = 2;        // CUDA_ERROR_OUT_OF_MEMORY
inline constexpr Result kNoBinaryForGpu = 209;   // CUDA_ERROR_NO_BINARY_FOR_GPU
inline constexpr Result kNotReady = 600;         // CUDA_ERROR_NOT_READY
inline constexpr Result kNotSupported = 801;     // CUDA_ERROR_NOT_SUPPORTED
inline constexpr Result kCaptureImplicit = 906;  // CUDA_ERROR_STREAM_CAPTURE_IMPLICIT

// Attributes of a device.
inline constexpr int kMultiprocessors = 16;     // CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
inline constexpr int kPciBus = 33;              // CU_DEVICE_ATTRIBUTE_PCI_BUS_ID
inline constexpr int kPciDevice = 34;           // CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID
inline constexpr int kPciDomain = 50;           // CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID
inline constexpr int kComputeMajor = 75;        // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
inline constexpr int kComputeMinor = 76;        // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
inline constexpr int kRdmaWriteOrdering = 118;  // CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING
inline constexpr int kSupportsDmaBuffer = 124;  // CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED

// Attributes of a pointer, and the values of its memory type.
inline constexpr int kPointerContext = 1;      // CU_POINTER_ATTRIBUTE_CONTEXT
inline constexpr int kPointerMemoryType = 2;   // CU_POINTER_ATTRIBUTE_MEMORY_TYPE
inline constexpr int kPointerOnDevice = 3;     // CU_POINTER_ATTRIBUTE_DEVICE_POINTER
inline constexpr int kPointerSyncMemops = 6;   // CU_POINTER_ATTRIBUTE_SYNC_MEMOPS
inline constexpr int kPointerBufferId = 7;     // CU_POINTER_ATTRIBUTE_BUFFER_ID
inline constexpr int kPointerIsManaged = 8;    // CU_POINTER_ATTRIBUTE_IS_MANAGED
inline constexpr int kPointerDevice = 9;       // CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
inline constexpr int kPointerRangeStart = 11;  // CU_POINTER_ATTRIBUTE_RANGE_START_ADDR
inline constexpr int kPointerRangeSize = 12;   // CU_POINTER_ATTRIBUTE_RANGE_SIZE
inline constexpr unsigned kHostMemory = 1;     // CU_MEMORYTYPE_HOST
inline constexpr unsigned kDeviceMemory = 2;   // CU_MEMORYTYPE_DEVICE

inline constexpr unsigned kPortable = 1;           // CU_MEMHOSTALLOC_PORTABLE
inline constexpr unsigned kDeviceMap = 2;          // CU_MEMHOSTALLOC_DEVICEMAP
inline constexpr unsigned kNonBlockingStream = 1;  // CU_STREAM_NON_BLOCKING
inline constexpr unsigned kDisableTiming = 2;      // CU_EVENT_DISABLE_TIMING
inline constexpr unsigned kWaitAtLeast = 0;        // CU_STREAM_WAIT_VALUE_GEQ
inline constexpr int kNotCapturing = 0;            // CU_STREAM_CAPTURE_STATUS_NONE
inline constexpr int kCaptureThreadLocal = 1;      // CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
inline constexpr int kCaptureRelaxed = 2;          // CU_STREAM_CAPTURE_MODE_RELAXED
inline constexpr int kDmaBufferHandle = 1;         // CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD
inline constexpr int kOrderedForOwner = 100;       // CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER

inline constexpr int kEagerLoading = 1;  // CU_MODULE_EAGER_LOADING

// Calls F(symbol, parameters...) for each function. All return a Result.
// clang-format off
#define SENNIT_CUDA_DRIVER(F)                                                              \
  F(cuInit, unsigned)                                                                      \
  F(cuDriverGetVersion, int*)                                                              \
  F(cuGetErrorString, Result, const char**)                                                \
  F(cuDeviceGetCount, int*)                                                                \
  F(cuDeviceGet, Device*, int)                                                             \
  F(cuDeviceGetName, char*, int, Device)                                                   \
  F(cuDeviceGetPCIBusId, char*, int, Device)                                               \
  F(cuDeviceGetAttribute, int*, int, Device)                                               \
  F(cuDevicePrimaryCtxRetain, Context*, Device)                                            \
  F(cuCtxGetCurrent, Context*)                                                             \
  F(cuCtxSetCurrent, Context)                                                              \
  F(cuCtxPushCurrent_v2, Context)                                                          \
  F(cuCtxPopCurrent_v2, Context*)                                                          \
  F(cuCtxGetDevice, Device*)                                                               \
  F(cuCtxGetStreamPriorityRange, int*, int*)                                               \
  F(cuCtxSynchronize)                                                                      \
  F(cuPointerGetAttribute, void*, int, Address)                                            \
  F(cuPointerGetAttributes, unsigned, int*, void**, Address)                               \
  F(cuPointerSetAttribute, const void*, int, Address)                                      \
  F(cuMemGetHandleForAddressRange, void*, Address, size_t, int, unsigned long long)        \
  F(cuMemGetInfo_v2, size_t*, size_t*)                                                     \
  F(cuMemAlloc_v2, Address*, size_t)                                                       \
  F(cuMemFree_v2, Address)                                                                 \
  F(cuMemHostAlloc, void**, size_t, unsigned)                                              \
  F(cuMemFreeHost, void*)                                                                  \
  F(cuMemHostRegister_v2, void*, size_t, unsigned)                                         \
  F(cuMemHostGetDevicePointer_v2, Address*, void*, unsigned)                               \
  F(cuMemsetD8Async, Address, unsigned char, size_t, Stream)                               \
  F(cuMemcpyAsync, Address, Address, size_t, Stream)                                       \
  F(cuMemcpyHtoDAsync_v2, Address, const void*, size_t, Stream)                            \
  F(cuMemcpyDtoHAsync_v2, void*, Address, size_t, Stream)                                  \
  F(cuMemcpyDtoDAsync_v2, Address, Address, size_t, Stream)                                \
  F(cuStreamCreateWithPriority, Stream*, unsigned, int)                                    \
  F(cuStreamDestroy_v2, Stream)                                                            \
  F(cuStreamGetCtx, Stream, Context*)                                                      \
  F(cuStreamQuery, Stream)                                                                 \
  F(cuStreamSynchronize, Stream)                                                           \
  F(cuStreamWaitEvent, Stream, Event, unsigned)                                            \
  F(cuStreamWaitValue32_v2, Stream, Address, uint32_t, unsigned)                           \
  F(cuStreamIsCapturing, Stream, int*)                                                     \
  F(cuThreadExchangeStreamCaptureMode, int*)                                               \
  F(cuStreamBeginCapture_v2, Stream, int)                                                  \
  F(cuStreamEndCapture, Stream, Graph*)                                                    \
  F(cuGraphInstantiateWithFlags, GraphExec*, Graph, unsigned long long)                    \
  F(cuGraphLaunch, GraphExec, Stream)                                                      \
  F(cuGraphExecDestroy, GraphExec)                                                         \
  F(cuGraphDestroy, Graph)                                                                 \
  F(cuEventCreate, Event*, unsigned)                                                       \
  F(cuEventDestroy_v2, Event)                                                              \
  F(cuEventRecord, Event, Stream)                                                          \
  F(cuEventQuery, Event)                                                                   \
  F(cuEventSynchronize, Event)                                                             \
  F(cuEventElapsedTime, float*, Event, Event)                                              \
  F(cuModuleLoadData, Module*, const void*)                                                \
  F(cuModuleGetLoadingMode, int*)                                                          \
  F(cuModuleUnload, Module)                                                                \
  F(cuModuleGetFunction, Function*, Module, const char*)                                   \
  F(cuLaunchKernel, Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,  \
    unsigned, Stream, void**, void**)
// clang-format on

}  // namespace sennit::cuda
