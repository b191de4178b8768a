#include "tests/contract/rig/worker.h"

#include "tests/contract/rig/wait.h"

namespace contract {

Worker::Worker() : thread_([this] { serve(); }) {}

Worker::~Worker() {
  {
    std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

int Worker::run(const char* what, const std::function<int()>& call) {
  std::scoped_lock turn(caller_mutex_);
  std::unique_lock lock(mutex_);
  call_ = &call;
  changed_.notify_all();
  if (!changed_.wait_for(lock, kPatience, [&] { return call_ == nullptr; })) {
    abandon(std::string(what) + " did not return");
  }
  return result_;
}

void Worker::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || call_ != nullptr; });
    if (stopping_) return;
    lock.unlock();
    int result = (*call_)();
    lock.lock();
    result_ = result;
    call_ = nullptr;
    changed_.notify_all();
  }
}

}  // namespace contract
