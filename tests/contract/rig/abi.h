#pragma once

// NCCL's plugin ABI on LP64, as slot numbers and byte offsets. Nothing here comes from the plugin's own declarations,
// so a mistake in those cannot cancel out.

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

namespace contract {

enum Result : int { kSuccess = 0, kSystemError = 2, kInvalidArgument = 4, kInvalidUsage = 5, kRemoteError = 6 };
enum Type : int { kI8, kU8, kI32, kU32, kI64, kU64, kF16, kF32, kF64, kBf16, kF8E4M3, kF8E5M2, kTypes };
enum Op : int { kSum, kProd, kMax, kMin, kOps };
enum Memory : int { kHostMemory = 1, kCudaMemory = 2, kDmaBufMemory = 4 };

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kHandleBytes = 128;
inline constexpr int kOldestNet = 6;
inline constexpr int kNewestNet = 12;
inline constexpr int kFirstNetWithContexts = 11;

using Handle = std::array<std::byte, kHandleBytes>;

// What every output argument holds before a call.
inline constexpr int kStaleInt = 0x5a5a5a5a;
inline void* const kStalePointer = reinterpret_cast<void*>(0x5a5a5a5a5a5a5a58);

// From v9, NCCL puts this in the request argument of a receive whose flags the GPU polls.
inline void* const kOptionalCompletion = reinterpret_cast<void*>(1);

template <class T>
T read_at(const void* base, size_t offset) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(base) + offset, sizeof value);
  return value;
}

// A file beside the built library, which is found from this program's own path.
std::string library_path(const std::string& name = "libnccl-net-sennit.so");

// Opened as NCCL opens it.
class Library {
 public:
  explicit Library(const std::string& path = library_path());
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library();

  const void* symbol(const std::string& name) const;

 private:
  void* handle_;
};

// True if the address lies in the plugin's code or constants.
bool inside_library(const void* address);

// An exported table: a name, then function pointers.
class Table {
 public:
  Table(const Library& library, const std::string& family, int version)
      : slots_(library.symbol(family + "_v" + std::to_string(version))), version_(version) {}

  int version() const { return version_; }
  const char* name() const { return read_at<const char*>(slots_, 0); }
  void* slot(size_t index) const { return read_at<void*>(slots_, index * sizeof(void*)); }

  // The arguments' types make the signature, so they must be exact.
  template <class Return = int, class... Arguments>
  Return call(size_t index, Arguments... arguments) const {
    return reinterpret_cast<Return (*)(Arguments...)>(slot(index))(arguments...);
  }

 private:
  const void* slots_;
  int version_;
};

}  // namespace contract
