#pragma once

#include "net/sharing/outlook.h"
#include "net/sharing/share.h"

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

  // For so long after a claim, the lower jobs go on only in small frames, in case it was a gap between two rounds.
  static constexpr Duration kAfterglow = std::chrono::milliseconds(2);

  explicit Gate(Slot& slot) : slot_(slot), sent_(slot.sent) {}

  Slot& slot() { return slot_; }
  const Outlook& outlook() const { return outlook_; }
  bool contested() const { return contested_; }
  void set_outlook(Outlook outlook);

  Way way(Time now) const;
  // The seconds until a higher job that needs short queues is expected to send. 0 if it is due, or nobody can tell.
  double calm(Time now) const;

  bool has_credit(Time now) { return share_.has_credit(now, outlook_.least_rate); }
  void spend(size_t bytes) { share_.spend(bytes); }

  void count(size_t bytes) { slot_.sent.store(sent_ += bytes, std::memory_order_relaxed); }

  // The NIC is claimed while such bytes await their acknowledgement, and make progress.
  void claim(Time now, size_t bytes);
  void release(Time now, size_t bytes);
  // For bytes whose acknowledgement nobody waits for, and which may so lie unread: for as long as they should take.
  void claim_briefly(Time now, size_t bytes);

  // The lanes that have restrained frames in flight, and so share the short queue.
  int restrained_lanes = 0;
  // Those whose peers are to yield, and so divide the least share of what comes in.
  int watching_lanes = 0;

 private:
  Slot& slot_;
  Outlook outlook_;
  bool contested_ = false;
  uint64_t sent_;
  uint64_t claimed_ = 0;
  Time drained_;  // of the bytes that were claimed briefly
  Share share_;
};

}  // namespace sennit::net::sharing
