#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "tests/simulation/dice.h"
#include "tests/simulation/fiber.h"

namespace sennit::test::simulation {

class File;

struct Process {
  int rank = 0;
  int host = 0;
  Time stopped_until{};
  // A fiber cannot be ended from outside. So a killed process runs on to its own errors, with no way to its peers.
  bool killed = false;
  std::vector<std::shared_ptr<File>> files{};
};

struct Thread {
  Thread(Process& owner, std::function<void()> body) : process(owner), fiber(std::move(body)) {}

  Process& process;
  Fiber fiber;
  uint64_t turns = 0;  // an alarm that was set in an earlier turn is void
  Thread* joiner = nullptr;
};

// Simulated time, and the threads that take turns in it. A thread runs until it sleeps or yields.
class World {
 public:
  explicit World(uint64_t seed);
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  Dice& dice() { return dice_; }
  Time now() const { return now_; }
  Duration age() const { return now_ - birth_; }
  // Takes a moment, so that a loop that watches the clock ends.
  Time read_clock();

  // Does nothing for Time::max().
  void at(Time due, std::function<void()> action);

  Thread& spawn(Process& process, std::function<void()> body);
  void wake(Thread& thread);

  // For the running thread. It may be woken early.
  void sleep_until(Time due);
  void join(Thread& thread);

  // Returns when all threads have ended. If `patience` passes without progress, `on_stuck` must end the program.
  void run(Duration patience, std::function<void()> on_stuck);
  void note_progress() { progressed_ = now_; }

  // The digest covers every turn of every thread, and all that was recorded, each with its time.
  void record(uint64_t fact) { digest_ = mix(mix(digest_, age().count()), fact); }
  void record(std::string_view words);
  uint64_t digest() const { return digest_; }

  // Null outside a simulated thread.
  static Thread* running() { return running_; }

 private:
  struct Event {
    Time due;
    uint64_t serial;
    std::function<void()> action;
  };
  static bool later(const Event& a, const Event& b) { return a.due != b.due ? a.due > b.due : a.serial > b.serial; }

  void set_alarm(Thread& thread, Time due);
  void give_turn(Thread& thread);
  void require_progress() const;

  static inline Thread* running_ = nullptr;

  Dice dice_;
  Time birth_;
  Time now_;
  Time progressed_;
  Duration patience_{};
  std::function<void()> on_stuck_;
  std::vector<Event> events_;  // a heap
  uint64_t serials_ = 0;
  std::deque<Thread> threads_;
  int living_ = 0;
  uint64_t digest_ = 0;
};

}  // namespace sennit::test::simulation
