#pragma once

#include <algorithm>

#include "base/clock.h"

namespace sennit::net {

// When to make a further rail on one route again. The pause doubles, up to four minutes, for a route that has never
// worked, and for one whose rails die before they prove themselves: a path that drops only large packets stalls the
// link at every try. A route that has worked and is merely down is tried every few seconds.
class Backoff {
 public:
  bool due(Time now) const { return now >= due_; }

  void on_dial(Time now) { due_ = now + kFirstPause * (1 << std::max(failures_, unproven_)); }
  void on_failed() { failures_ = std::min(failures_ + 1, has_worked_ ? 1 : kMostDoublings); }
  void on_connected() {
    has_worked_ = true;
    failures_ = 0;
    unproven_ = std::min(unproven_ + 1, kMostDoublings);
  }
  void on_proven() {
    unproven_ = 0;
    due_ = {};
  }
  // Something has changed that may have been the obstacle.
  void hurry() { due_ = {}; }

 private:
  static constexpr auto kFirstPause = std::chrono::seconds(1);
  static constexpr int kMostDoublings = 8;

  Time due_;
  int failures_ = 0;
  int unproven_ = 0;
  bool has_worked_ = false;
};

}  // namespace sennit::net
