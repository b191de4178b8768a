#pragma once

#include <atomic>
#include <cstddef>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "base/condition.h"
#include "base/list.h"

namespace sennit::net {

// A system call that moves bytes, and what follows from it.
class Chore : public ListNode<Chore> {
 public:
  virtual ~Chore() = default;
  // Roughly how many bytes `work` will move.
  virtual size_t weight() const = 0;
  // May run on any thread, beside other chores' work, so it touches only what is its own.
  virtual void work() = 0;
  // Runs afterwards, on the thread that holds the endpoint's lock.
  virtual void finish() = 0;
};

// Threads that share the copying in and out of sockets, for links that one core cannot fill. They work only while the
// lock's holder waits for them, so no other state needs to know about threads. They start on first use.
class Crew {
 public:
  // `threads` includes the caller's.
  Crew(int threads, int numa_node) : threads_(threads), numa_node_(numa_node) {}
  ~Crew();

  // Returns when the work of all the chores is done.
  void work(std::span<Chore* const> chores);

 private:
  bool worth_sharing(std::span<Chore* const> chores) const;
  void hire();
  void serve();
  void take_chores();

  int threads_;
  int numa_node_;
  std::vector<std::thread> helpers_;
  std::span<Chore* const> batch_;
  std::atomic<int> unclaimed_{0};
  std::atomic<int> unfinished_{0};
  std::atomic<int> asleep_{0};
  std::mutex mutex_;
  Condition wake_;
  bool stopping_ = false;
};

}  // namespace sennit::net
