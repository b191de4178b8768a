#pragma once

#include <chrono>
#include <functional>
#include <thread>

#include "tests/support/effort.h"

namespace sennit::test {

// How long any one job or wait may take. Generous, since the tests also run under sanitizers on busy machines.
inline std::chrono::seconds patience() {
#ifdef __SANITIZE_THREAD__
  return std::chrono::seconds(240);  // some jobs take most of a minute there
#else
  return std::chrono::seconds(full_run() ? 240 : 60);
#endif
}

// Polls until `condition` holds, and returns false if the limit comes first.
inline bool eventually(const std::function<bool()>& condition, std::chrono::seconds limit = patience()) {
  auto deadline = std::chrono::steady_clock::now() + limit;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

}  // namespace sennit::test
