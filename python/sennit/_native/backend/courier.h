#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

namespace sennit::pytorch {

// Runs what follows an operation's end when no caller is there to do it: copies, and the callbacks of futures.
// Errands run one at a time and in order. But a callback may wait for another future, so a spare thread takes the next
// errand if the last one stalls, and at once if a callback asked for it.
class Courier {
 public:
  // Whether the caller is running an errand.
  static bool is_this_thread();

  void start();

  // Brief, and safe under the engine's lock. Does nothing after `close`.
  void send(std::function<void()> errand, bool for_a_callback);

  // No callback may run while Python shuts down. From the first of these on, futures must not count on the courier.
  // The second waits a while for the errands that it has.
  void announce_closing() { closing_ = true; }
  void close();
  bool closing() const { return closing_; }

 private:
  using Clock = std::chrono::steady_clock;

  void add_thread();
  void serve();
  std::function<void()> next_errand(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable errand_came_;
  std::condition_variable errand_done_;
  std::deque<std::function<void()>> usual_;
  std::deque<std::function<void()>> urgent_;
  int threads_ = 0;
  int busy_ = 0;
  Clock::time_point last_start_;
  std::atomic<bool> closing_ = false;
  bool closed_ = false;
};

}  // namespace sennit::pytorch
