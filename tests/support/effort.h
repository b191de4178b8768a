#pragma once

#include <cstdlib>

namespace sennit::test {

// True under `make test-full`, which runs the full counts and sizes; `make test` samples them.
inline bool full_run() { return std::getenv("TEST_FULL") != nullptr; }

}  // namespace sennit::test
