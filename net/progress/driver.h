#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "base/clock.h"
#include "base/condition.h"
#include "base/descriptor.h"
#include "net/progress/poller.h"

namespace sennit::net {

// What a driver drives. Called under its lock.
class Driven {
 public:
  virtual ~Driven() = default;
  // Runs due callbacks and sends what they post. True if it did anything, or has more to do at once.
  virtual bool settle() = 0;
  virtual void tick(Time now) = 0;
  // Whether anything is under way that needs progress.
  virtual bool busy() const = 0;
  // The longest sleep after which `settle` must run, though nothing has happened.
  virtual Duration patience() const = 0;
};

// Decides which thread makes progress. A caller that waits does it itself: it spins briefly and then sleeps, while
// other waiters sleep until something ends. The background thread keeps away from the sockets while callers are about,
// since every packet would wake it, and takes over when they have gone. It also runs the ticks.
class Driver {
 public:
  using Lock = std::unique_lock<std::mutex>;

  Driver(Poller& poller, Driven& driven, Duration tick_period);
  ~Driver() { stop(); }

  void start(int numa_node);
  void stop();

  Lock lock() {
    Lock held(mutex_, std::try_to_lock);
    if (!held) contend(held);
    return held;
  }
  // Empty if the lock cannot be had in that time.
  Lock lock_within(Duration limit);

  void poll();
  void flush();
  void wait(Lock& lock, const bool& done, Time deadline = Time::max());
  void hand_over();

  // With more ranks than cores, spinning only delays the rank that is waited for.
  void expect_crowding() { crowded_ = true; }

 private:
  // Ends a thread's sleep.
  class Bell {
   public:
    Bell();
    void ring() const;
    // Returns early if the bell has rung, or `also` is readable.
    void sleep(Duration limit, int also = -1) const;

   private:
    Descriptor event_;
  };

  enum class Rest { kNone, kShort, kLong, kOnWatch };

  void contend(Lock& lock);
  void let_others_in(Lock& lock);
  bool pass(bool every_descriptor);
  bool follow(Lock& lock, const bool& done, Time deadline);
  void lead(Lock& lock, const bool& done, Time deadline);
  void doze(Lock& lock, Duration limit);
  void arrive();
  void leave();
  void serve();
  void stand_in(Lock& lock, Time until);

  Poller& poller_;
  Driven& driven_;
  Duration tick_period_;
  bool crowded_ = false;

  std::mutex mutex_;
  std::atomic<int> contenders_{0};

  bool led_ = false;
  bool leader_asleep_ = false;
  int followers_ = 0;
  Condition something_ended_;
  Bell leader_bell_;

  // Callers set these two, and the background thread clears them each time it looks.
  std::atomic<bool> visited_{false};
  std::atomic<bool> left_work_{false};
  std::atomic<Rest> rest_{Rest::kNone};
  std::atomic<bool> stopping_{false};
  Bell background_bell_;
  std::thread background_;
};

}  // namespace sennit::net
