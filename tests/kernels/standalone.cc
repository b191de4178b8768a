// Runs the named checks, or all, on the chosen path and without GoogleTest. test_builds.py builds it for QEMU.
#ifdef SENNIT_STANDALONE_CHECKS

#include <iostream>
#include <set>
#include <string_view>

#include "tests/kernels/checks.h"

int main(int argc, char** argv) {
  using namespace sennit::kernels;
  const std::set<std::string_view> wanted(argv + 1, argv + argc);
  for (const test::Check& check : test::path_checks()) {
    if (!wanted.empty() && !wanted.contains(check.name)) continue;
    check.run(*available_paths().front());
    std::cout << instruction_set() << ' ' << check.name << std::endl;
  }
}

#endif
