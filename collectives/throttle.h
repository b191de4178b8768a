#pragma once

#include <algorithm>
#include <cstdint>

#include "base/clock.h"

namespace sennit {

// Narrows a group's window to what its links really carry. A window that suits the nominal speed fills a slow link's
// queues; then some streams fall far behind, the owners wait for those, and the links that lead back stand idle.
// It sets only when blocks start, so ranks need not agree on it.
class Throttle {
 public:
  // `load` is what is in flight, and `cost` what the next block would add.
  bool admits(uint64_t load, uint64_t cost) {
    bool room = load + cost <= std::max(static_cast<uint64_t>(window_), kLeastBlocks * cost);
    limited_ |= !room;
    return room;
  }

  // In one window's worth of blocks it at most halves or doubles, so a late rank costs little.
  void on_block_done(uint64_t cost, Duration took) {
    quickest_ = std::min(quickest_, took);
    double aim = to_seconds(std::max<Duration>(kLeastAim, kQuickestInAim * quickest_));
    double change = std::clamp(aim / to_seconds(std::max(took, Duration(1))) - 1, -0.5, limited_ ? 1.0 : 0.0);
    window_ = std::max(window_ + change * static_cast<double>(cost), kLeastWindow);
    limited_ = false;
  }

 private:
  // One on its way out, one on its way back, and one that is being voted on.
  static constexpr uint64_t kLeastBlocks = 3;
  static constexpr double kLeastWindow = 512 << 10;
  // A block should take this long, which outlasts a busy host's pauses, or this many times as long as the quickest did.
  static constexpr Duration kLeastAim = std::chrono::milliseconds(8);
  static constexpr int kQuickestInAim = 2;

  double window_ = kLeastWindow;
  Duration quickest_ = std::chrono::seconds(1);
  bool limited_ = false;
};

}  // namespace sennit
