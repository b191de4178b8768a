#pragma once

#include <pthread.h>

#include <memory>

#include "base/error.h"

namespace sennit {

// This thread's one T. A thread_local object would be destroyed before exit handlers run, and collectives still run
// in those; this one goes only when its thread ends.
template <class T>
T& per_thread() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    int trouble = pthread_key_create(&made, [](void* object) { delete static_cast<T*>(object); });
    if (trouble != 0) fail_system("reserve thread-specific storage", trouble);
    return made;
  }();
  if (void* known = pthread_getspecific(key)) return *static_cast<T*>(known);
  auto fresh = std::make_unique<T>();
  if (int trouble = pthread_setspecific(key, fresh.get())) fail_system("set thread-specific storage", trouble);
  return *fresh.release();
}

}  // namespace sennit
