#pragma once

#include "net/sharing/outlook.h"

namespace sennit::net::sharing {

// An endpoint's way out through one NIC. It shows its traffic on a slot, and minds the higher jobs' slots.
// Used under the endpoint's lock.
class Gate {
 public:
  enum class Way {
    kFree,
    kCareful,  // keep the queues short
    kYield,    // a higher job has bytes on their way
  };

  explicit Gate(Slot& slot) : slot_(slot), sent_(slot.sent) {}

  Slot& slot() { return slot_; }
  const Outlook& outlook() const { return outlook_; }
  bool contested() const { return contested_; }
  void set_outlook(Outlook outlook);

  Way way(Time now) const;

  // The least share, as bytes that may go whatever the others do.
  bool has_credit(Time now);
  void spend(size_t bytes);

  void count(size_t bytes) { slot_.sent.store(sent_ += bytes, std::memory_order_relaxed); }

  // The NIC is claimed while such bytes await their acknowledgement, and make progress.
  void claim(Time now, size_t bytes);
  void release(Time now, size_t bytes);

  // The lanes that have restrained frames in flight, and so share the short queue.
  int restrained_lanes = 0;

 private:
  Slot& slot_;
  Outlook outlook_;
  bool contested_ = false;
  uint64_t sent_;
  uint64_t claimed_ = 0;
  double credit_ = 0;
  Time credited_;
};

}  // namespace sennit::net::sharing
