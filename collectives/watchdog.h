#pragma once

#include <optional>

#include "collectives/scheduler.h"

namespace sennit {

// Watches for operations that stand still although their peers live. Late is not dead: it logs them, and fails one
// only at a timeout that the user set.
class Watchdog {
 public:
  void set_timeout(std::optional<Duration> timeout) { timeout_ = timeout; }

  // The error that the group should fail with, if any.
  std::optional<Error> tick(Time now, const Scheduler& scheduler, int rank);

 private:
  std::optional<Duration> timeout_;
  Time last_tick_ = Clock::now();
};

}  // namespace sennit
