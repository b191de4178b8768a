#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/clock.h"

// How bulk frames are shared among lanes: by measured speed, so that all lanes finish together.
namespace sennit::net {

// A lane's speed: the bytes that were acknowledged, over the time in which some were in flight.
class Gauge {
 public:
  void on_sent(Time now, size_t bytes);
  void on_acknowledged(Time now, size_t bytes);

  // Bytes per second, or 0 if there is no figure or the lane has long been idle. So one that was passed over is tried
  // again.
  double speed(Time now) const;

 private:
  bool due_for_trial(Time now) const;
  void keep(double share);

  uint64_t in_flight_ = 0;
  Time since_;
  size_t trials_ = 0;
  int punctual_ = 0;  // frames since the last late one
  // Sums in which older frames count less and less.
  double frames_ = 0;
  double bytes_ = 0;
  double seconds_ = 0;
};

struct Stripe {
  uint64_t in_flight = 0;
  double speed = 0;
  bool ready = false;
};

// The ready stripe that would deliver a frame of `length` first. Nothing if the frame should wait for a faster one,
// since it would arrive after the others could have delivered all the `backlog` that is still to be sent.
std::optional<size_t> choose_stripe(std::span<const Stripe> stripes, size_t length, uint64_t backlog);

}  // namespace sennit::net
