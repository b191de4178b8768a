// Runs the checks on the chosen path without GoogleTest. test_builds.py builds it for emulated processors.
#ifdef SENNIT_STANDALONE_CHECKS

#include <iostream>

#include "tests/kernels/checks.h"

int main() {
  using namespace sennit::kernels;
  for (const test::Check& check : test::path_checks()) {
    check.run(*available_paths().front());
    std::cout << instruction_set() << " passed " << check.name << std::endl;
  }
}

#endif
