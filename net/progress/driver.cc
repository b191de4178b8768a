#include "net/progress/driver.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "net/topology/topology.h"

namespace sennit::net {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// A waiter looks this many times before it starts to yield, and yields for this long before it sleeps.
constexpr unsigned kSpinPasses = 256;
constexpr auto kSpinTime = microseconds(1000);
// The first looks come without a pause, which is a tenth of a small all-reduce's time.
constexpr unsigned kEagerPasses = 32;

// How soon the background thread notices that the callers have gone, with and without work left behind.
constexpr auto kShortRest = milliseconds(1);
constexpr auto kLongRest = milliseconds(10);

constexpr auto kRelaxed = std::memory_order_relaxed;

}  // namespace

Driver::Bell::Bell() : event_(new_event_descriptor()) {}

void Driver::Bell::ring() const { eventfd_write(event_.get(), 1); }

void Driver::Bell::sleep(Duration limit, int also) const {
  auto nanoseconds = std::max<int64_t>(std::chrono::nanoseconds(limit).count(), 0);
  timespec timeout{.tv_sec = nanoseconds / 1'000'000'000, .tv_nsec = nanoseconds % 1'000'000'000};
  std::array<pollfd, 2> watched = {{{event_.get(), POLLIN, 0}, {also, POLLIN, 0}}};
  eventfd_t rings = 0;
  if (ppoll(watched.data(), watched.size(), &timeout, nullptr) > 0 && watched[0].revents != 0) {
    eventfd_read(event_.get(), &rings);
  }
}

Driver::Driver(Poller& poller, Driven& driven, Duration tick_period)
    : poller_(poller), driven_(driven), tick_period_(tick_period) {}

void Driver::start(int numa_node) {
  background_ = start_thread("sennit", [this, numa_node] {
    bind_thread_near(numa_node);
    while (!stopping_) {
      try {
        serve();
      } catch (...) {
        log(LogLevel::kWarn, "background progress failed, and is tried again: {}", current_error().what());
        background_bell_.sleep(std::chrono::seconds(1));
      }
    }
  });
}

void Driver::stop() {
  if (!background_.joinable()) return;
  stopping_ = true;
  background_bell_.ring();
  background_.join();
}

void Driver::contend(Lock& lock) {
  ++contenders_;
  lock.lock();
  --contenders_;
}

Driver::Lock Driver::lock_within(Duration limit) {
  Lock held(mutex_, std::defer_lock);
  ++contenders_;
  for (Time end = Clock::now() + limit; !held.try_lock() && Clock::now() < end;) std::this_thread::yield();
  --contenders_;
  return held;
}

// A mutex is not fair, so a thread that spins under it must stand back on purpose.
void Driver::let_others_in(Lock& lock) {
  constexpr int kMostTurns = 200;
  int turns = 0;
  lock.unlock();
  do {
    std::this_thread::yield();
  } while (contenders_.load(kRelaxed) > 0 && ++turns < kMostTurns);
  lock.lock();
}

bool Driver::pass(bool every_descriptor) {
  bool moved = poller_.poll(every_descriptor);
  moved |= driven_.settle();
  if (moved && followers_ > 0) something_ended_.notify_all();
  return moved;
}

void Driver::arrive() {
  visited_.store(true, kRelaxed);
  if (rest_.load(kRelaxed) == Rest::kOnWatch) {
    rest_.store(Rest::kNone, kRelaxed);
    poller_.disarm();
    background_bell_.ring();
  }
}

// Wakes whoever has to carry on, or may have been waiting for what this thread did.
void Driver::leave() {
  if (followers_ > 0) something_ended_.notify_all();
  if (leader_asleep_) {
    leader_asleep_ = false;
    leader_bell_.ring();
  }
  if (led_ || !driven_.busy() || left_work_.load(kRelaxed)) return;
  left_work_ = true;
  if (rest_ == Rest::kLong) background_bell_.ring();
}

void Driver::poll() {
  if (contenders_.load(kRelaxed) > 0) return;
  Lock held(mutex_, std::try_to_lock);
  // If the background thread has the lock, this makes it stand back.
  if (!held) return visited_.store(true, kRelaxed);
  arrive();
  if (pass(false) || !led_) leave();
}

void Driver::flush() {
  arrive();
  driven_.settle();
  leave();
}

void Driver::hand_over() {
  visited_ = false;
  background_bell_.ring();
}

// Sleeps while another waiter leads. False if the deadline came first.
bool Driver::follow(Lock& lock, const bool& done, Time deadline) {
  leave();
  ++followers_;
  bool in_time = something_ended_.wait_until(lock, deadline, [&] { return done || !led_; });
  --followers_;
  return in_time;
}

void Driver::wait(Lock& lock, const bool& done, Time deadline) {
  arrive();
  driven_.settle();
  if (!done && led_ && !follow(lock, done, deadline)) return;
  if (!done) {
    struct Leadership {
      bool& led;
      ~Leadership() { led = false; }
    } leadership{led_ = true};
    lead(lock, done, deadline);
    arrive();
  }
  leave();
}

void Driver::lead(Lock& lock, const bool& done, Time deadline) {
  unsigned idle_passes = 0;
  Time sleep_at = Time::max();
  while (!done) {
    if (pass(false)) {
      idle_passes = 0;
      sleep_at = Time::max();
      visited_.store(true, kRelaxed);
      if (contenders_.load(kRelaxed) > 0 && !done) let_others_in(lock);
      if (deadline != Time::max() && !done && Clock::now() >= deadline) return;
    } else if (++idle_passes < kSpinPasses && !crowded_ && !poller_.makes_system_calls()) {
      if (idle_passes > kEagerPasses) relax();
    } else if (Time now = Clock::now(); now >= deadline) {
      return;
    } else if (now < sleep_at) {
      sleep_at = std::min(sleep_at, now + kSpinTime);
      let_others_in(lock);
    } else {
      doze(lock, std::min<Duration>({deadline - now, std::chrono::seconds(1), driven_.patience()}));
      if (pass(true)) sleep_at = Time::max();
    }
  }
}

void Driver::doze(Lock& lock, Duration limit) {
  if (poller_.arm()) {
    leader_asleep_ = true;
    lock.unlock();
    leader_bell_.sleep(limit, poller_.descriptor());
    contend(lock);
    leader_asleep_ = false;
  }
  poller_.disarm();
}

void Driver::serve() {
  Time next_tick = Clock::now();
  while (!stopping_) {
    bool visited = visited_.exchange(false);
    bool left_work = left_work_.exchange(false);
    Time now = Clock::now();
    if (!visited || now >= next_tick) {
      Lock held = lock();
      if (now >= next_tick) {
        next_tick = now + tick_period_;
        pass(true);
        driven_.tick(now);
        driven_.settle();
        if (led_) leave();
      }
      if (!visited && !led_) {
        stand_in(held, next_tick);
        continue;
      }
    }
    // This store and load pair with those in leave(), so that work left behind never waits for a long rest.
    rest_ = left_work ? Rest::kShort : Rest::kLong;
    background_bell_.sleep(left_work || left_work_ ? kShortRest : kLongRest);
  }
}

// Makes progress in the callers' place, until one of them comes back.
void Driver::stand_in(Lock& lock, Time until) {
  rest_ = Rest::kNone;
  while (!stopping_ && !visited_ && !led_ && Clock::now() < until) {
    if (pass(true)) {
      if (contenders_ > 0) let_others_in(lock);
    } else if (poller_.arm()) {
      rest_ = Rest::kOnWatch;
      Duration patience = driven_.patience();
      lock.unlock();
      background_bell_.sleep(std::min(until - Clock::now(), patience), poller_.descriptor());
      if (rest_.exchange(Rest::kNone) != Rest::kOnWatch) return;
      contend(lock);
      if (!leader_asleep_) poller_.disarm();
    }
  }
}

}  // namespace sennit::net
