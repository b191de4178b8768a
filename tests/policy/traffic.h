#pragma once

#include <cstdint>

#include "net/sharing/rhythm.h"

namespace sennit::net::sharing {

constexpr uint64_t kKiB = 1024;
constexpr uint64_t kMiB = kKiB * kKiB;

// Plays a job's traffic to a learner, on a clock of its own. Times are in seconds.
class Traffic {
 public:
  void pause(double seconds) { now_ += from_seconds(seconds); }

  void begin(uint64_t bytes) {
    learner.on_busy(now_);
    learner.on_sent(bytes);
  }

  void send(uint64_t bytes, double link, double yielded = 0) {
    begin(bytes);
    pause(link + yielded);
    learner.on_yielded(from_seconds(yielded));
    learner.on_idle(now_);
  }

  void take_steps(int steps, double compute, uint64_t bytes, double link) {
    for (int step = 0; step < steps; ++step) {
      pause(compute);
      send(bytes, link);
    }
  }

  Rhythm rhythm() const { return learner.rhythm(now_); }

  RhythmLearner learner;

 private:
  Time now_{std::chrono::hours(1)};
};

}  // namespace sennit::net::sharing
