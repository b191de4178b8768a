#pragma once

#include <utility>

#include "base/clock.h"

namespace sennit::net {

// The signs of a lane's life. The data path only sets flags, which each tick turns into times.
class Vitals {
 public:
  void on_spoke() { spoke_ = true; }
  void on_heard() { heard_ = true; }
  void on_acknowledged() { acknowledged_ = true; }
  void vouch() { vouched_ = true; }

  void tick(Duration elapsed, bool awaits_acknowledgement) {
    age_ += elapsed;
    quiet_ = std::exchange(spoke_, false) ? Duration() : quiet_ + elapsed;
    silence_ = std::exchange(heard_, false) ? Duration() : silence_ + elapsed;
    stall_ = std::exchange(acknowledged_, false) || !awaits_acknowledgement ? Duration() : stall_ + elapsed;
    if (silence_ == Duration()) missed_ = {};
  }

  // For how long nothing was sent, nothing arrived, and no waiting frame was acknowledged.
  Duration quiet() const { return quiet_; }
  Duration silence() const { return silence_; }
  Duration stall() const { return stall_; }
  void forgive_silence() { silence_ = {}; }

  // The part of the silence in which the peer was known to be speaking on every lane.
  Duration missed() const { return missed_; }
  void miss(Duration elapsed) { missed_ += silence_ > Duration() ? elapsed : Duration(); }
  void forgive_misses() { missed_ = {}; }

  // Whether its path is worth dialling again at once. One that drops only large packets never gets this far.
  bool proven() const { return vouched_ || age_ >= std::chrono::seconds(10); }

 private:
  bool spoke_ = false;
  bool heard_ = true;
  bool acknowledged_ = false;
  bool vouched_ = false;
  Duration age_{};
  Duration quiet_{};
  Duration silence_{};
  Duration stall_{};
  Duration missed_{};
};

}  // namespace sennit::net
