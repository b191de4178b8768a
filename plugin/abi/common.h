#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

// The binary interface that NCCL expects of its plugins, on LP64. Each table is one template over its version.
namespace sennit::abi {

enum class Result : int {
  kSuccess,
  kUnhandledCudaError,
  kSystemError,
  kInternalError,
  kInvalidArgument,
  kInvalidUsage,
  kRemoteError,
  kInProgress,
};

// Types and reductions arrive as plain numbers, which equal those of sennit::DataType and sennit::ReduceOp.
using TypeNumber = int;
using OpNumber = int;

using Logger = void (*)(int level, unsigned long subsystems, const char* file, int line, const char* format, ...);
inline constexpr int kLogWarn = 2;
inline constexpr int kLogInfo = 3;
inline constexpr unsigned long kLogInit = 0x1;
inline constexpr unsigned long kLogNet = 0x10;
inline constexpr unsigned long kLogAll = ~0UL;

using ProfilerCallback = Result (*)(void** event, int type, void* parent, int64_t plugin, void* data);

// Bits of Properties::pointer_kinds, and the kind of memory that is registered.
inline constexpr int kHostMemory = 1;
inline constexpr int kCudaMemory = 2;
inline constexpr int kDmaBuffer = 4;

inline constexpr size_t kHandleBytes = 128;
inline constexpr int kMaxRequests = 32;
inline constexpr size_t kMaxMessageBytes = size_t{1} << 40;

// Of a traffic class, a rail or a plane.
inline constexpr int kUnset = -1;

// Stands for a field that a version lacks: it takes no room, and drops the value that it is initialised with.
// Two empty members can share an address only if their types differ, hence the number.
template <int kField>
struct Absent {
  Absent() = default;
  template <class T>
  constexpr Absent(const T& /*dropped*/) {}  // NOLINT(google-explicit-constructor)
};

template <bool kPresent, class T, int kField>
using FieldIf = std::conditional_t<kPresent, T, Absent<kField>>;

// A length that was an int before version `kSince`.
template <int kVersion, int kSince>
using Length = std::conditional_t<(kVersion >= kSince), size_t, int>;

}  // namespace sennit::abi
