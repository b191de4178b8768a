#pragma once

#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/abi.h"

// What --via nccl needs of NCCL, declared here so that the build does not need it.
// Every function returns 0 for success. Each list calls F(name, parameters...).
namespace sennit::perf::nccl {

using cuda::Stream;
using Comm = void*;

inline constexpr int kNcclHeaders = 22809;  // the release that these declarations follow
inline constexpr int kNcclInProgress = 7;
inline constexpr int kHostScalar = 1;
inline constexpr int kSymmetricWindow = 1;

struct UniqueId {
  std::array<char, 128> bytes;
};

// As in NCCL 2.30.0. An older NCCL reads the fields that it knows, and a newer one has defaults for the rest.
struct Config {
  static constexpr int kUnset = INT_MIN;

  size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef;
  unsigned version = 23000;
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
  int graph_usage = kUnset;
  int rma_contexts = kUnset;
  int most_peers = kUnset;
};

// clang-format off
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

}  // namespace sennit::perf::nccl
