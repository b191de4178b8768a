#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace contract {

// A thread that makes calls for others, one at a time.
class Worker {
 public:
  Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // Returns what the call returns. Fails the test if it is not back by the deadline.
  int run(const char* what, const std::function<int()>& call);

 private:
  void serve();

  std::mutex mutex_;
  std::condition_variable changed_;
  const std::function<int()>* call_ = nullptr;
  int result_ = 0;
  bool stopping_ = false;
  std::mutex caller_mutex_;
  std::thread thread_;
};

}  // namespace contract
