#pragma once

#include <chrono>
#include <functional>
#include <thread>

namespace sennit::net::sharing {

// Polls until `condition` holds, and returns false if patience runs out first.
inline bool eventually(const std::function<bool()>& condition,
                       std::chrono::seconds patience = std::chrono::seconds(60)) {
  using std::chrono::steady_clock;
  for (auto end = steady_clock::now() + patience; steady_clock::now() < end;) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return false;
}

}  // namespace sennit::net::sharing
