#include "tests/contract/rig/abi.h"

#include <dlfcn.h>
#include <unistd.h>

#include <climits>
#include <string_view>

#include "tests/contract/rig/wait.h"

namespace contract {

std::string library_path(const std::string& name) {
  std::array<char, PATH_MAX> path{};
  if (readlink("/proc/self/exe", path.data(), path.size() - 1) < 0) abandon("cannot find the test program");
  std::string program = path.data();
  return program.substr(0, program.rfind("/tests/")) + "/lib/" + name;
}

Library::Library(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) abandon(dlerror());
}

Library::~Library() {
  if (dlclose(handle_) != 0) report(dlerror());
}

const void* Library::symbol(const std::string& name) const {
  const void* address = dlsym(handle_, name.c_str());
  if (address == nullptr) abandon("the library does not export " + name);
  return address;
}

bool inside_library(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 && std::string_view(info.dli_fname).ends_with("sennit.so");
}

}  // namespace contract
