#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "kernels/cuda/abi.h"

// The CUDA driver, opened on first use. Nothing links to it, so the library loads where there is none.
namespace sennit::cuda {

// The driver's text for a result, and its number.
std::string describe(Result result);

// Throws an Error (kSystem) that names the function.
[[noreturn]] void fail_call(const char* function, Result result);

// A function of the driver. One that an older driver lacks answers kNotSupported.
template <class... Parameters>
struct Entry {
  const char* name;
  Result (*address)(Parameters...) = nullptr;

  explicit operator bool() const { return address != nullptr; }

  Result attempt(Parameters... arguments) const { return address != nullptr ? address(arguments...) : kNotSupported; }

  // Throws unless the call succeeds.
  void operator()(Parameters... arguments) const {
    if (const Result result = attempt(arguments...); result != kSuccess) fail_call(name, result);
  }

  // For queries: false for kNotReady. Throws on any other failure.
  bool ready(Parameters... arguments) const {
    const Result result = attempt(arguments...);
    if (result != kSuccess && result != kNotReady) fail_call(name, result);
    return result == kSuccess;
  }
};

struct Driver {
#define SENNIT_ENTRY(symbol, ...) Entry<__VA_ARGS__> symbol{#symbol};
  SENNIT_CUDA_DRIVER(SENNIT_ENTRY)
#undef SENNIT_ENTRY
};

// Opens libcuda.so.1 and calls cuInit. Throws (kSystem) if there is no driver or no GPU.
const Driver& driver();

// Makes a context current on this thread, and restores the one before.
class ContextScope {
 public:
  explicit ContextScope(Context context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();
};

// The context that the CUDA runtime, and so every framework, uses on a device. It is kept until the process ends.
Context primary_context(int ordinal);

// Owners. Each is made and freed in its own context, whichever is current. Freeing memory or a module may wait for
// all work on the device. Failures to free are ignored: at exit the driver may have gone first.
struct Release {
  Context context = nullptr;
  void operator()(Stream stream) const;
  void operator()(Event event) const;
  void operator()(Module module) const;
  void operator()(std::byte* device_memory) const;
};
struct ReleasePinned {
  Context context = nullptr;
  void operator()(std::byte* memory) const;
};

using OwnedStream = std::unique_ptr<StreamHandle, Release>;
using OwnedEvent = std::unique_ptr<EventHandle, Release>;
using OwnedModule = std::unique_ptr<ModuleHandle, Release>;
using DeviceMemory = std::unique_ptr<std::byte, Release>;
using PinnedMemory = std::unique_ptr<std::byte, ReleasePinned>;

// The stream does not wait for the default stream. The blocks of an urgent one start before those of others.
OwnedStream make_stream(Context context, bool urgent = false);
OwnedEvent make_event(Context context, unsigned flags = kDisableTiming);
// For 0 bytes these are null. Kernels and copies of every context reach pinned memory at its host address.
DeviceMemory allocate_device(Context context, size_t bytes);
PinnedMemory allocate_pinned(Context context, size_t bytes);

}  // namespace sennit::cuda
