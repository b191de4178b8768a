#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/clock.h"

namespace sennit::net {

// The highest priority that any endpoint of this process has sent of late.
namespace urgency {
void note(int priority);
// Only a priority above 0 counts. Pacing needs prompt acknowledgements, and cost the overlap layer a third of a 2
// Gbit/s link. A looser bound is no cure: acknowledgements then wait in the other direction's queue, and one direction
// starves.
bool outranks(int priority);
// Forgets a priority ten to twenty seconds after its last use.
void age(Time now);
void forget_all();
}  // namespace urgency

// Bounds the bytes in flight of sends that something more urgent may have to overtake. An urgent frame cannot pass
// what is already in socket buffers and switch queues, so the bound follows the round trip: it grows until
// acknowledgements come a set delay later than on an idle link. Traffic that nothing outranks is not paced.
class Pacer {
 public:
  Pacer() = default;
  // One that starts from its least window.
  explicit Pacer(uint64_t least_window) : least_window_(least_window), window_(least_window) {}

  void set_least_window(uint64_t bytes);
  // Whether acknowledgements have come so soon that the window is above its least.
  bool found_room() const { return window_ > least_window_; }
  // Something waits, though not for the window, which may so grow.
  void note_demand() { limited_ = true; }

  // Starts the estimate of the idle round trip.
  void on_idle_round_trip(Duration round_trip) { idle_round_trip_ = std::min(idle_round_trip_, round_trip); }
  Duration idle_round_trip() const { return idle_round_trip_; }

  // Only paced frames count, or urgent traffic could shut them out for good.
  bool admits() {
    limited_ |= in_flight_ >= window_;
    return in_flight_ < window_;
  }
  size_t frame_limit() const;

  // One paced frame at a time is timed, from its sending to its acknowledgement or loss.
  void on_sent(const void* frame, size_t bytes);
  void on_acknowledged(const void* frame, size_t bytes) {
    in_flight_ -= bytes;
    if (frame == timed_) adjust(Clock::now() - timed_since_);
  }
  void stop_timing() { timed_ = nullptr; }

 private:
  void adjust(Duration round_trip);

  uint64_t least_window_ = uint64_t{64} << 10;
  uint64_t window_ = uint64_t{256} << 10;
  uint64_t in_flight_ = 0;
  Duration idle_round_trip_ = std::chrono::seconds(1);
  const void* timed_ = nullptr;
  Time timed_since_;
  bool limited_ = false;
};

}  // namespace sennit::net
