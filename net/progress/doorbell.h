#pragma once

#include <functional>

#include "net/progress/poller.h"

namespace sennit::net {

// How a thread that must never wait for the endpoint's lock gets its results seen. All but `ring` needs that lock.
class Doorbell final : private Spinner {
 public:
  // `look` runs on every pass, and says whether it found anything. It may post and cancel, and must not throw.
  Doorbell(Poller& poller, std::function<bool()> look);
  ~Doorbell() override { expect(false); }

  // Wakes whoever makes progress.
  void ring() const;

  // While a ring is expected, the background thread stays as alert as it does for open transfers.
  void expect(bool expected);

 private:
  bool spin() override { return look_(); }
  bool arm() override { return true; }
  void disarm() override {}
  void answer();

  Poller& poller_;
  std::function<bool()> look_;
  Watch watch_;
  bool expected_ = false;
};

}  // namespace sennit::net
