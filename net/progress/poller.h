#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "base/descriptor.h"
#include "base/list.h"
#include "net/progress/crew.h"

namespace sennit::net {

// Something that is watched by reading memory rather than through a descriptor.
class Spinner : public ListNode<Spinner> {
 public:
  virtual ~Spinner() = default;
  // True if anything happened.
  virtual bool spin() = 0;
  // Before a sleep: makes sure that the next event ends it. False if there is one already.
  virtual bool arm() = 0;
  virtual void disarm() = 0;
};

class Poller;

// For one thread to wake another. It never blocks.
Descriptor new_event_descriptor();

// A descriptor that a poller watches for as long as this lives.
class Watch {
 public:
  // Gets epoll's event bits, perhaps stale ones. It may close the watch, but not destroy it.
  using Handler = std::function<void(uint32_t events)>;
  // kRare is for listeners and doorbells: while there are only those, most passes make no system call.
  enum class Pace { kEveryPass, kRare };

  Watch(Poller& poller, Descriptor descriptor, Pace pace, Handler handler);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { release(); }

  int get() const { return descriptor_.get(); }
  explicit operator bool() const { return static_cast<bool>(descriptor_); }

  // Starts as readable only.
  void want(bool readable, bool writable);
  void set_pace(Pace pace);

  // Stops watching. Dropping the result closes the descriptor.
  Descriptor release();

 private:
  friend class Poller;
  Poller& poller_;
  Descriptor descriptor_;
  Pace pace_;
  Handler handler_;
  uint32_t events_;
};

// Finds out what can move, and moves it. Used under the endpoint's lock, apart from descriptor().
class Poller {
 public:
  Poller(int threads, int numa_node);

  void add(Spinner& spinner) { spinners_.push_back(spinner); }
  void add(Chore& chore) {
    if (!chore.linked()) chores_.push_back(chore);
  }

  // One look at everything. True if anything happened.
  bool poll(bool every_descriptor) {
    bool moved = false;
    for (Spinner* spinner = spinners_.first(); spinner != nullptr; spinner = spinners_.after(*spinner)) {
      moved |= spinner->spin();
    }
    if (every_descriptor || busy_watches_ > 0 || ++passes_ % kRarePasses == 0) moved |= poll_descriptors();
    return moved;
  }

  void run_chores() {
    if (!chores_.empty()) run_batch();
  }

  bool makes_system_calls() const { return busy_watches_ > 0; }
  bool awaits_room() const { return writers_ > 0; }
  bool expects_ring() const { return expected_rings_ > 0; }

  // After a true arm(), this descriptor is readable when there is something to poll.
  int descriptor() const { return epoll_.get(); }
  bool arm();
  void disarm();

 private:
  friend class Doorbell;
  friend class Watch;
  static constexpr unsigned kRarePasses = 512;

  bool arm_spinners();
  bool poll_descriptors();
  void run_batch();

  Descriptor epoll_;
  std::vector<Watch*> watches_;  // by descriptor, so that an event for a closed one finds nothing
  int busy_watches_ = 0;
  int writers_ = 0;
  int expected_rings_ = 0;
  unsigned passes_ = 0;
  List<Spinner, Spinner> spinners_;
  List<Chore, Chore> chores_;
  std::vector<Chore*> batch_;
  Crew crew_;
};

}  // namespace sennit::net
