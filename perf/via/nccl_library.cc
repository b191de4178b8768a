#include "perf/via/nccl_library.h"

#include "perf/failure.h"
#include "perf/via/shared_library.h"

namespace sennit::perf::nccl {
namespace {

Library open_library() {
  SharedLibrary opened = open_first({"libnccl.so.2", "/usr/local/cuda/lib64/libnccl.so.2"});
  if (opened.handle == nullptr) {
    stop(Exit::kLibrary,
         "cannot open NCCL ({}); put its folder on LD_LIBRARY_PATH; --via engine, collnet and ring do not need it",
         opened.error);
  }
  auto find = [&]<class Pointer>(const char* name, Pointer& pointer, bool needed) {
    pointer = reinterpret_cast<Pointer>(dlsym(opened.handle, name));
    if (pointer == nullptr && needed) stop(Exit::kLibrary, "the installed library is too old: it has no {}", name);
  };
  Library nccl;
#define SENNIT_NEED(name, ...) find(#name, nccl.name.unchecked, true);
#define SENNIT_LOOK_FOR(name, ...) find(#name, nccl.name.unchecked, false);
  SENNIT_NCCL_FUNCTIONS(SENNIT_NEED)
  SENNIT_NEWER_NCCL_FUNCTIONS(SENNIT_LOOK_FOR)
  find("ncclGetErrorString", nccl.error_text, false);
  find("ncclGetLastError", nccl.last_error_text, false);
  if (nccl.ncclGetVersion.unchecked(&nccl.version) != 0) stop(Exit::kLibrary, "ncclGetVersion failed");
  return nccl;
}

}  // namespace

void check(int result, const char* call) {
  if (result == 0) return;
  const Library& nccl = library();
  stop(Exit::kLibrary, "{} failed with NCCL error {}: {} / {}", call, result,
       nccl.error_text != nullptr ? nccl.error_text(result) : "",
       nccl.last_error_text != nullptr ? nccl.last_error_text(nullptr) : "");
}

const Library& library() {
  static const Library kLibrary = open_library();
  return kLibrary;
}

}  // namespace sennit::perf::nccl
