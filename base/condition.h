#pragma once

#include <pthread.h>

#include <mutex>

#include "base/clock.h"

namespace sennit {

// A condition variable on the steady clock. Built for a glibc older than 2.30, the standard one converts deadlines to
// the wall clock: Time::max() overflows, so the waiter spins and keeps the lock, and a clock set back prolongs a wait.
class Condition {
 public:
  using Lock = std::unique_lock<std::mutex>;

  Condition() {
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&native_, &steady);
    pthread_condattr_destroy(&steady);
  }
  ~Condition() { pthread_cond_destroy(&native_); }
  Condition(const Condition&) = delete;
  Condition& operator=(const Condition&) = delete;

  void notify_one() { pthread_cond_signal(&native_); }
  void notify_all() { pthread_cond_broadcast(&native_); }

  void wait(Lock& lock, auto holds) {
    while (!holds()) pthread_cond_wait(&native_, lock.mutex()->native_handle());
  }

  // False if `holds` is still false at the deadline.
  bool wait_until(Lock& lock, Time deadline, auto holds) {
    auto seconds = std::chrono::floor<std::chrono::seconds>(deadline.time_since_epoch());
    timespec end{.tv_sec = seconds.count(),
                 .tv_nsec = std::chrono::nanoseconds(deadline.time_since_epoch() - seconds).count()};
    while (!holds()) {
      if (pthread_cond_timedwait(&native_, lock.mutex()->native_handle(), &end) != 0) return holds();
    }
    return true;
  }

  bool wait_for(Lock& lock, Duration limit, auto holds) { return wait_until(lock, Clock::now() + limit, holds); }

 private:
  pthread_cond_t native_{};
};

}  // namespace sennit
