#include "perf/via/gpu.h"

#include "perf/failure.h"
#include "perf/via/shared_library.h"

namespace sennit::perf::gpu {
namespace {

constexpr const char* kCure = "--via engine, collnet and ring need neither a GPU nor NCCL";

template <class Pointer>
void find(void* handle, const char* name, Pointer& pointer) {
  pointer = reinterpret_cast<Pointer>(dlsym(handle, name));
}

// A missing function ends the run with `status`, unless that is kSuccess.
template <class Library, class Signature>
void bind(const Library* library, void* handle, const char* name, Function<Library, Signature>& function, Exit status) {
  function.library = library;
  function.name = name;
  find(handle, name, function.unchecked);
  if (!function && status != Exit::kSuccess) stop(status, "the installed library is too old: it has no {}", name);
}

}  // namespace

#define SENNIT_BIND(name, ...) bind(this, opened.handle, #name, name, if_missing);

Cuda::Cuda() {
  SharedLibrary opened = open_first({"libcuda.so.1"});
  if (opened.handle == nullptr) stop(Exit::kCuda, "cannot open the CUDA driver ({}); {}", opened.error, kCure);
  Exit if_missing = Exit::kCuda;
  SENNIT_CUDA_FUNCTIONS(SENNIT_BIND)
  try {
    cuInit(0);
  } catch (const Failure& failure) {
    stop(Exit::kCuda, "{}; {}", failure.what(), kCure);
  }
  cuDeviceGetCount(&devices);
}

void Cuda::check(int result, const char* call) const {
  if (result == 0) return;
  const char* cause = nullptr;
  cuGetErrorString.unchecked(result, &cause);
  stop(Exit::kCuda, "{} failed with CUDA error {}: {}", call, result, cause != nullptr ? cause : "unknown");
}

Nccl::Nccl() {
  SharedLibrary opened = open_first({"libnccl.so.2", "/usr/local/cuda/lib64/libnccl.so.2"});
  if (opened.handle == nullptr) {
    stop(Exit::kLibrary, "cannot open NCCL ({}); put its folder on LD_LIBRARY_PATH; {}", opened.error, kCure);
  }
  Exit if_missing = Exit::kLibrary;
  SENNIT_NCCL_FUNCTIONS(SENNIT_BIND)
  if_missing = Exit::kSuccess;
  SENNIT_NEWER_NCCL_FUNCTIONS(SENNIT_BIND)
  find(opened.handle, "ncclGetErrorString", error_text);
  find(opened.handle, "ncclGetLastError", last_error_text);
  ncclGetVersion(&version);
}

void Nccl::check(int result, const char* call) const {
  if (result == 0) return;
  stop(Exit::kLibrary, "{} failed with NCCL error {}: {} / {}", call, result,
       error_text != nullptr ? error_text(result) : "", last_error_text != nullptr ? last_error_text(nullptr) : "");
}

const Cuda& cuda() {
  static const Cuda kLibrary;
  return kLibrary;
}

const Nccl& nccl() {
  static const Nccl kLibrary;
  return kLibrary;
}

int device_count() {
  try {
    return cuda().devices;
  } catch (const Failure&) {
    return 0;
  }
}

}  // namespace sennit::perf::gpu
