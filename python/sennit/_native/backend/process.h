#pragma once

#include <pthread.h>

#include <atomic>

namespace sennit::pytorch {

// Rises in a forked child, which has neither its parent's threads nor any use of its mutexes.
inline unsigned forks() {
  static std::atomic<unsigned> count = 0;
  [[maybe_unused]] static int registered = pthread_atfork(nullptr, nullptr, [] { ++count; });
  return count.load(std::memory_order_relaxed);
}

// The process's one T. A forked child gets its own. None is destroyed, since threads may outlive `main`.
template <class T>
T& of_this_process() {
  struct Instance {
    T value;
    unsigned born = forks();
  };
  static std::atomic<Instance*> instance = new Instance;
  if (Instance* known = instance; known->born != forks()) instance.compare_exchange_strong(known, new Instance);
  return instance.load()->value;
}

}  // namespace sennit::pytorch
