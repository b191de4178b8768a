#pragma once

#include <optional>
#include <set>

#include "collectives/notice.h"
#include "collectives/scheduler.h"

namespace sennit {

// Watches for operations that stand still although their peers live. Late is not dead: it logs them, and fails one
// only at a timeout that the user set.
//
// The ranks that a collective waits for may themselves be waiting, so before it speaks it asks them whether they have
// started. One that has not says so, and the news spreads over the links in use.
class Watchdog {
 public:
  explicit Watchdog(Roster& roster) : roster_(roster) {}

  void set_timeout(std::optional<Duration> timeout) { timeout_ = timeout; }

  // The error that the group should fail with, if any.
  std::optional<Error> tick(Time now, const Scheduler& scheduler);

  // Of the open collectives. Operation::kNoTimeout if none has one.
  Duration shortest_timeout(const Scheduler& scheduler) const;

  // `next_sequence` is that of the first collective that this rank has not started.
  void on_notice(const Notice& notice, uint32_t next_sequence, const Scheduler& scheduler);

  // The ranks that an operation waits for, as in "ranks 1, 4-7", and why if that is known.
  std::string describe_awaited(const Operation& operation) const;

 private:
  std::optional<Error> watch(Operation& operation, Duration elapsed, Duration timeout);
  Duration timeout_of(const Operation& operation) const;
  void call_roll(const Operation& operation, int round);
  bool follow(uint32_t sequence, int round);
  void tell(int peer, Notice::Kind kind, int rank);
  std::vector<int> silent_among_awaited(const Operation& operation) const;
  std::string describe_stall(const Operation& operation, Duration waited) const;

  Roster& roster_;
  std::optional<Duration> timeout_;
  Time last_tick_ = Clock::now();

  // The latest roll call, and who is known to be late for it.
  uint32_t sequence_ = 0;
  int round_ = -1;
  std::set<int> late_;
};

}  // namespace sennit
