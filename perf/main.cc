// Compiled once for each program. The programs open their implementation instead of linking it, to keep sennit's
// library out of the global scope. There its ncclNetPlugin_vN would capture another plugin's references to its own
// tables of the same names, which some plugins fill in at run time.
#include <dlfcn.h>

#include <cstdio>

#include "perf/program.h"

#ifndef PERF_COLLECTIVE
#define PERF_COLLECTIVE "all_reduce"
#endif

int main(int argc, char** argv) {
  void* library = dlopen("libsennit-perf.so", RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "sennit_perf_main") : nullptr;
  if (entry == nullptr) {
    (void)std::fprintf(stderr, "%s_perf: %s; put sennit's lib folder on LD_LIBRARY_PATH\n", PERF_COLLECTIVE, dlerror());
    return 1;
  }
  return reinterpret_cast<decltype(&sennit_perf_main)>(entry)(PERF_COLLECTIVE, argc, argv);
}
