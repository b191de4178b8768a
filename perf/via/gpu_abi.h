#pragma once

#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>

// What --via nccl needs of the CUDA driver and of NCCL, declared here so that the build needs neither.
// Every function returns 0 for success. Each list calls F(name, parameters...).
namespace sennit::perf::gpu {

using Context = void*;
using Stream = void*;
using Event = void*;
using Graph = void*;
using GraphExec = void*;
using Address = uint64_t;
using Comm = void*;

inline constexpr int kNotReady = 600;
inline constexpr unsigned kNonBlockingStream = 1;
inline constexpr int kCaptureThreadLocal = 1;
inline constexpr int kPciBus = 33;
inline constexpr int kPciDevice = 34;
inline constexpr int kPciDomain = 50;
inline constexpr int kComputeMajor = 75;

inline constexpr int kNcclHeaders = 22809;  // the release that Config follows
inline constexpr int kNcclInProgress = 7;
inline constexpr int kHostScalar = 1;
inline constexpr int kSymmetricWindow = 1;

struct UniqueId {
  std::array<char, 128> bytes;
};

struct Config {
  static constexpr int kUnset = INT_MIN;

  size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef;
  unsigned version = kNcclHeaders;
  int blocking = kUnset;
  int cluster_size = kUnset;
  int least_ctas = kUnset;
  int most_ctas = kUnset;
  const char* net_name = nullptr;
  int split_share = kUnset;
  int traffic_class = kUnset;
  const char* name = nullptr;
  int collnet = kUnset;
  int cta_policy = kUnset;
  int shrink_share = kUnset;
  int nvls_ctas = kUnset;
  int channels_per_peer = kUnset;
  int nvlink_scheduling = kUnset;
};

// clang-format off
#define SENNIT_CUDA_FUNCTIONS(F)                                        \
  F(cuInit, unsigned)                                                   \
  F(cuGetErrorString, int, const char**)                                \
  F(cuDeviceGetCount, int*)                                             \
  F(cuDeviceGet, int*, int)                                             \
  F(cuDeviceGetName, char*, int, int)                                   \
  F(cuDeviceGetAttribute, int*, int, int)                               \
  F(cuDevicePrimaryCtxRetain, Context*, int)                            \
  F(cuCtxSetCurrent, Context)                                           \
  F(cuMemGetInfo_v2, size_t*, size_t*)                                  \
  F(cuMemAlloc_v2, Address*, size_t)                                    \
  F(cuMemFree_v2, Address)                                              \
  F(cuMemsetD8Async, Address, unsigned char, size_t, Stream)            \
  F(cuMemcpyHtoDAsync_v2, Address, const void*, size_t, Stream)         \
  F(cuMemcpyDtoHAsync_v2, void*, Address, size_t, Stream)               \
  F(cuStreamCreate, Stream*, unsigned)                                  \
  F(cuStreamDestroy_v2, Stream)                                         \
  F(cuStreamQuery, Stream)                                              \
  F(cuStreamSynchronize, Stream)                                        \
  F(cuEventCreate, Event*, unsigned)                                    \
  F(cuEventDestroy_v2, Event)                                           \
  F(cuEventRecord, Event, Stream)                                       \
  F(cuEventElapsedTime, float*, Event, Event)                           \
  F(cuStreamBeginCapture_v2, Stream, int)                               \
  F(cuStreamEndCapture, Stream, Graph*)                                 \
  F(cuGraphInstantiateWithFlags, GraphExec*, Graph, unsigned long long) \
  F(cuGraphLaunch, GraphExec, Stream)                                   \
  F(cuGraphExecDestroy, GraphExec)                                      \
  F(cuGraphDestroy, Graph)

#define SENNIT_NCCL_FUNCTIONS(F)                                            \
  F(ncclGetVersion, int*)                                                   \
  F(ncclGetUniqueId, UniqueId*)                                             \
  F(ncclCommInitRank, Comm*, int, UniqueId, int)                            \
  F(ncclCommDestroy, Comm)                                                  \
  F(ncclCommGetAsyncError, Comm, int*)                                      \
  F(ncclRedOpCreatePreMulSum, int*, void*, int, int, Comm)                  \
  F(ncclGroupStart, void)                                                   \
  F(ncclGroupEnd, void)                                                     \
  F(ncclAllReduce, const void*, void*, size_t, int, int, Comm, Stream)      \
  F(ncclReduce, const void*, void*, size_t, int, int, int, Comm, Stream)    \
  F(ncclBroadcast, const void*, void*, size_t, int, int, Comm, Stream)      \
  F(ncclAllGather, const void*, void*, size_t, int, Comm, Stream)           \
  F(ncclReduceScatter, const void*, void*, size_t, int, int, Comm, Stream)  \
  F(ncclSend, const void*, size_t, int, int, Comm, Stream)                  \
  F(ncclRecv, void*, size_t, int, int, Comm, Stream)

// Older releases lack these.
#define SENNIT_NEWER_NCCL_FUNCTIONS(F)                                      \
  F(ncclCommInitRankConfig, Comm*, int, UniqueId, int, Config*)             \
  F(ncclMemAlloc, void**, size_t)                                           \
  F(ncclMemFree, void*)                                                     \
  F(ncclCommRegister, Comm, void*, size_t, void**)                          \
  F(ncclCommDeregister, Comm, void*)                                        \
  F(ncclCommWindowRegister, Comm, void*, size_t, void**, int)               \
  F(ncclCommWindowDeregister, Comm, void*)                                  \
  F(ncclAlltoAll, const void*, void*, size_t, int, Comm, Stream)            \
  F(ncclGather, const void*, void*, size_t, int, int, Comm, Stream)         \
  F(ncclScatter, const void*, void*, size_t, int, int, Comm, Stream)
// clang-format on

// The types of ncclGetErrorString and ncclGetLastError.
using ErrorText = const char*(int result);
using LastErrorText = const char*(Comm);

}  // namespace sennit::perf::gpu
