#pragma once

#include <dlfcn.h>

#include <string>
#include <vector>

namespace sennit::perf {

// It is never closed: its threads may outlive any owner.
struct SharedLibrary {
  void* handle = nullptr;
  std::string error;  // why each file failed, if none opened
};

inline SharedLibrary open_first(const std::vector<std::string>& files) {
  SharedLibrary library;
  for (const std::string& file : files) {
    library.handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library.handle != nullptr) break;
    if (!library.error.empty()) library.error += "; ";
    library.error += dlerror();  // glibc keeps it per thread
  }
  return library;
}

}  // namespace sennit::perf
