#include "net/ibverbs.h"

#include <dlfcn.h>

#include "base/error.h"

namespace sennit::net {

const Ibverbs& Ibverbs::get() {
  static const Ibverbs kOpened = [] {
    void* library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) fail(Fault::kSystem, "libibverbs cannot be opened ({}); install rdma-core", dlerror());
    return Ibverbs{library};
  }();
  return kOpened;
}

void* Ibverbs::find(void* library, const char* name, Need need) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr && need == Need::kRequired) {
    fail(Fault::kSystem, "libibverbs has no {}; install a newer rdma-core", name);
  }
  return symbol;
}

}  // namespace sennit::net
