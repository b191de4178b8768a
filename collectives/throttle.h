#pragma once

#include <algorithm>
#include <cstdint>

#include "base/clock.h"

namespace sennit {

// Keeps less of one operation in flight than its plan allows, where the links turn out to be slow. A window that takes
// long to drain lets the streams to different peers drift apart, and the links then idle while the last catches up: a
// tenth of the time among four hosts at 100 Mbit/s. It changes when blocks start, and never their results.
class Throttle {
 public:
  // `load` is what the operation has in flight. Two blocks always may be.
  bool admits(uint64_t load, uint32_t blocks_in_flight) const { return blocks_in_flight < 2 || load < window_; }

  // A block that started with `load` in flight, its own included, took this long. It must not have waited for a rank
  // to begin the operation.
  void on_block_done(uint64_t load, Duration took) {
    took = std::max(took, Duration(1));
    quickest_ = std::min(quickest_, took);
    // On a long link even the quickest block takes longer than kDrain, and the window must outlast that.
    double turns = to_seconds(std::max<Duration>(kDrain, quickest_ * 3 / 2)) / to_seconds(took);
    window_ = static_cast<uint64_t>(std::clamp(static_cast<double>(load) * turns, kLeastWindow, kMostWindow));
  }

 private:
  static constexpr auto kDrain = std::chrono::milliseconds(50);
  static constexpr double kLeastWindow = 1 << 20;
  static constexpr double kMostWindow = 1 << 30;

  uint64_t window_ = static_cast<uint64_t>(kLeastWindow);
  Duration quickest_ = std::chrono::hours(1);
};

}  // namespace sennit
