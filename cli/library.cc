#include "cli/library.h"

#include <dlfcn.h>

#include "base/error.h"
#include "cli/installation.h"

namespace sennit::cli {

Library::Library() : handle_(dlopen(library_file().c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr)
    fail(Fault::kSystem, "cannot load sennit's library: {}; build or install it again", dlerror());
}

void* Library::symbol(const char* name) const {
  void* function = dlsym(handle_, name);
  if (function == nullptr) fail(Fault::kSystem, "sennit's library lacks {}; build or install it again", name);
  return function;
}

void Library::check(sennit_status status) const {
  if (status != SENNIT_OK) throw Error(static_cast<Fault>(status), SENNIT_FUNCTION(*this, sennit_last_error)());
}

}  // namespace sennit::cli
