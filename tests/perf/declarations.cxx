// Compiles only if perf/via/gpu_abi.h agrees with the installed CUDA and NCCL headers.
#include <cuda.h>
#include <nccl.h>

#include <cstring>
#include <type_traits>

#include "perf/via/gpu_abi.h"

using namespace sennit::perf::gpu;

// Whether a value of one type is passed as one of the other: handles are opaque, and enumerations are ints.
template <class Ours, class Theirs>
constexpr bool alike() {
  if constexpr (std::is_same_v<Ours, void*>) {
    return std::is_pointer_v<Theirs> && !std::is_const_v<std::remove_pointer_t<Theirs>>;
  } else if constexpr (std::is_same_v<Ours, Theirs>) {
    return true;
  } else if constexpr (std::is_pointer_v<Ours>) {
    return std::is_pointer_v<Theirs> && alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else if constexpr (std::is_class_v<Ours>) {
    return std::is_class_v<Theirs> && (sizeof(Ours) == sizeof(Theirs) || std::is_same_v<Ours, Config>);
  } else {
    return (std::is_enum_v<Theirs> || std::is_integral_v<Theirs>)&&sizeof(Ours) == sizeof(Theirs);
  }
}

template <class Result, class... Ours, class TheirResult, class... Theirs>
constexpr bool same_call(Result (*)(Ours...), TheirResult (*)(Theirs...)) {
  return alike<Result, TheirResult>() && (alike<Ours, Theirs>() && ...);
}

static_assert(!same_call(static_cast<int (*)(Address*, int)>(nullptr), &cuMemAlloc_v2), "the check can fail");

#define CHECK(name, ...) static_assert(same_call(static_cast<int (*)(__VA_ARGS__)>(nullptr), &name), #name);
SENNIT_CUDA_FUNCTIONS(CHECK)
SENNIT_NCCL_FUNCTIONS(CHECK)
SENNIT_NEWER_NCCL_FUNCTIONS(CHECK)
static_assert(same_call(static_cast<ErrorText*>(nullptr), &ncclGetErrorString));
static_assert(same_call(static_cast<LastErrorText*>(nullptr), &ncclGetLastError));

static_assert(kNotReady == CUDA_ERROR_NOT_READY && kNonBlockingStream == CU_STREAM_NON_BLOCKING);
static_assert(kCaptureThreadLocal == CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
static_assert(kPciBus == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID && kPciDevice == CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID);
static_assert(kPciDomain == CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID);
static_assert(kComputeMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(kNcclInProgress == ncclInProgress && kHostScalar == ncclScalarHostImmediate);
static_assert(kSymmetricWindow == NCCL_WIN_COLL_SYMMETRIC);

// A later NCCL only adds fields at the end.
constexpr ncclConfig_t kTheirs = NCCL_CONFIG_INITIALIZER;
static_assert(Config().magic == kTheirs.magic && Config::kUnset == NCCL_CONFIG_UNDEF_INT);
static_assert(NCCL_VERSION_CODE == kNcclHeaders ? sizeof(Config) == sizeof(kTheirs)
                                                : sizeof(Config) <= sizeof(kTheirs));
static_assert(offsetof(Config, net_name) == offsetof(ncclConfig_t, netName));
static_assert(offsetof(Config, name) == offsetof(ncclConfig_t, commName));
static_assert(offsetof(Config, cta_policy) == offsetof(ncclConfig_t, CTAPolicy));
static_assert(offsetof(Config, nvlink_scheduling) == offsetof(ncclConfig_t, nvlinkCentricSched));
