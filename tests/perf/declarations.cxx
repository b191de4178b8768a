// Compiles only if perf/via/nccl_abi.h and the stand-in driver's api.h agree with the installed CUDA and NCCL headers.
#include <cuda.h>
#include <nccl.h>

#include <cstring>
#include <type_traits>

#include "perf/via/nccl_abi.h"
#include "tests/fake_cuda/api.h"

using namespace sennit::perf::nccl;

// Whether a value of one type is passed as one of the other: handles are opaque, and enumerations are ints.
template <class Ours, class Theirs>
constexpr bool alike() {
  if constexpr (std::is_same_v<Ours, void*> || std::is_same_v<Ours, Stream>) {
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

static_assert(!same_call(static_cast<int (*)(uint64_t*, int)>(nullptr), &cuMemAlloc_v2), "the check can fail");

#define CHECK(name, ...) static_assert(same_call(static_cast<int (*)(__VA_ARGS__)>(nullptr), &name), #name);
FAKE_CUDA_FUNCTIONS(CHECK)
SENNIT_NCCL_FUNCTIONS(CHECK)
SENNIT_NEWER_NCCL_FUNCTIONS(CHECK)
static_assert(same_call(static_cast<ErrorText*>(nullptr), &ncclGetErrorString));
static_assert(same_call(static_cast<LastErrorText*>(nullptr), &ncclGetLastError));

#define CHECK_CONSTANT(name, value) static_assert(name == value, #name);
FAKE_CUDA_CONSTANTS(CHECK_CONSTANT)
static_assert(kNcclInProgress == ncclInProgress && kHostScalar == ncclScalarHostImmediate);
static_assert(kSymmetricWindow == NCCL_WIN_COLL_SYMMETRIC);

// A later NCCL only adds fields at the end.
constexpr ncclConfig_t kTheirs = NCCL_CONFIG_INITIALIZER;
static_assert(Config().magic == kTheirs.magic && Config::kUnset == NCCL_CONFIG_UNDEF_INT);
#if NCCL_VERSION_CODE >= 23000
static_assert(offsetof(Config, most_peers) == offsetof(ncclConfig_t, maxP2pPeers));
#else
static_assert(sizeof(kTheirs) <= offsetof(Config, most_peers));
#endif
static_assert(offsetof(Config, net_name) == offsetof(ncclConfig_t, netName));
static_assert(offsetof(Config, name) == offsetof(ncclConfig_t, commName));
static_assert(offsetof(Config, cta_policy) == offsetof(ncclConfig_t, CTAPolicy));
static_assert(offsetof(Config, nvlink_scheduling) == offsetof(ncclConfig_t, nvlinkCentricSched));
