#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <thread>

#include "tests/contract/rig/verbs.h"

namespace contract {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// The deadline of any one wait. It is shorter than the 60 s after which sennit gives up on a silent peer, so a call
// that wrongly waits for its peer cannot pass by timing out. An emulated machine needs longer.
inline const auto kPatience = scaled(45s, 180s);

// Fails the test and carries on.
void report(const std::string& failure);

// Fails the test and ends this process, whose other threads may be stuck in the plugin.
[[noreturn]] void abandon(const std::string& failure);

// Polls until `done` is true, leaving the core to others in between.
inline void eventually(const char* what, const std::function<bool()>& done) {
  constexpr int kPollsBeforeSleeping = 50;
  Clock::time_point deadline = Clock::now() + kPatience;
  for (int polls = 0; !done(); ++polls) {
    if (Clock::now() > deadline) abandon(std::string("gave up waiting for ") + what);
    if (polls < kPollsBeforeSleeping) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(100us);
    }
  }
}

// Repeats `action` for about that long.
inline void repeat_for(Clock::duration span, const std::function<void()>& action) {
  Clock::time_point end = Clock::now() + span;
  eventually("time to pass", [&] {
    action();
    return Clock::now() > end;
  });
}

}  // namespace contract
