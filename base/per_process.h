#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "base/descriptor.h"

namespace sennit {

// The object that the callers at one place in the code share. `make` gives a new one when nobody holds the last.
template <class T, class Make>
std::shared_ptr<T> shared_in_process(const Make& make) {
  struct Slot {
    std::mutex mutex;
    std::weak_ptr<T> object;
    unsigned forks = fork_count();
  };
  static std::atomic<Slot*> instance = new Slot;
  // The parent's object is not a forked child's, and its mutex may be held for ever.
  if (Slot* known = instance; known->forks != fork_count()) instance.compare_exchange_strong(known, new Slot);
  Slot& slot = *instance;

  std::scoped_lock lock(slot.mutex);
  std::shared_ptr<T> object = slot.object.lock();
  if (!object) slot.object = object = make();
  return object;
}

}  // namespace sennit
