// Learns from a job's traffic how it alternates between computing and sending. Reads no clock and takes no lock.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/clock.h"

namespace sennit::net::sharing {

// A typical recent step, as if the job were alone. Until a step has ended, and while the present one is far larger than
// those before it, this is the present step so far, and `compute` is 0.
struct Rhythm {
  double compute = 0;      // seconds with nothing to move
  double link = 0;         // seconds with something to move, less those spent yielding
  uint64_t bytes = 0;      // sent
  uint64_t run_bytes = 0;  // sent from one on_busy() to its on_idle(), on average
  uint64_t steps = 0;      // ended since the job began
};

// Traffic with no pause in it is a burst, and a step is one burst or several. Training sends the same bytes in every
// step, so steps end at the longest pauses that recur with equal bytes between them. A pause to evaluate is too rare or
// too irregular for that, and medians keep it out of the times.
//
// No event allocates. Each takes a few instructions, but for some microseconds at every 32nd burst.
class RhythmLearner {
 public:
  // The job has something to send or to wait for, and then nothing. A repeated call is ignored, and `now` never falls.
  void on_busy(Time now);
  void on_idle(Time now);
  // Both belong to the latest burst, even if it has just ended.
  void on_sent(uint64_t bytes) { latest_.bytes += bytes; }
  void on_yielded(Duration held_back) { latest_.link -= to_seconds(held_back); }

  // Takes about a microsecond.
  Rhythm rhythm(Time now) const;

 private:
  // A burst with the pause before it, or a step with the pauses in and after it.
  struct Stretch {
    double pause = 0;
    double link = 0;
    uint64_t bytes = 0;
    uint64_t runs = 0;
  };

  // A step ends at such a pause, if it has nearly this many bytes.
  struct Cut {
    double pause = 0;
    uint64_t bytes = 0;
  };

  // Bursts, gathered into steps.
  struct Steps {
    void add(const Stretch& burst, const Cut& cut);

    uint64_t ended = 0;
    std::array<Stretch, 8> recent{};  // step i is at i % 8
    Stretch present;
  };

  struct Fit;
  static constexpr size_t kBursts = 256;

  uint64_t oldest() const { return count_ > kBursts ? count_ - kBursts : 0; }
  void keep(const Stretch& burst);
  Fit fit(double pause) const;
  Cut find_cut() const;

  std::array<Stretch, kBursts> bursts_{};  // burst i is at i % kBursts
  uint64_t count_ = 0;
  uint64_t next_search_ = 0;
  Cut cut_;
  Steps settled_;  // of the bursts that are no longer kept; the others are gathered anew by each cut
  Stretch latest_;
  Time since_;  // of being busy, or idle
  bool busy_ = false;
};

}  // namespace sennit::net::sharing
