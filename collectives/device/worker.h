#pragma once

#include <array>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "base/condition.h"
#include "base/list.h"
#include "collectives/device/access.h"
#include "kernels/cuda/driver.h"

namespace sennit::device {

// A key that sorts higher priorities first, and among equal ones lower ages.
inline std::pair<int64_t, uint64_t> place_in_line(int priority, uint64_t age) { return {-int64_t{priority}, age}; }

// Work for one of sennit's streams. It is the worker's from `submit` until `withdraw` or `take_done` gives it back.
class Batch : public ListNode<Batch> {
 public:
  int priority = 0;
  uint64_t age = 0;
  std::optional<Error> failure;

  virtual ~Batch() = default;
  // On the worker's thread, with the context current.
  virtual void issue(cuda::Stream stream) = 0;
  // Under the endpoint's lock. Nothing that it issued is still running, even after a failure.
  virtual void on_done() = 0;
};

// The thread that makes a GPU's CUDA calls once operations are under way. Any such call can block for long while
// another thread frees memory or loads a module, so it never takes the endpoint's lock, and makes none under its own.
//
// Each of its streams has one batch at a time, which keeps the GPU's queues too short to defeat priorities. None of
// them ever waits for a caller's event, which is polled instead. Thread-safe.
class Worker {
 public:
  // `ring` is called on the worker's thread when a batch is done or a start is reached.
  Worker(cuda::Context context, std::function<void()> ring);
  ~Worker();

  // Calls CUDA on this thread, where the context must be current. Dropping the result ends the polling.
  std::shared_ptr<const Start> record(cuda::Stream stream);

  void submit(Batch& batch);
  // False if it is too late: the batch will come from `take_done`.
  bool withdraw(Batch& batch);
  Batch* take_done();

  // Whether it has had work, and has got nowhere, since this was last asked. For one thread to ask.
  bool stood_still();

 private:
  struct Lane {
    cuda::OwnedStream stream;
    cuda::OwnedEvent event;
    Batch* batch = nullptr;
  };
  struct Watched {
    std::shared_ptr<Start> start;
    cuda::OwnedEvent event;
  };
  // Enough to copy in both directions while kernels run.
  static constexpr size_t kLanes = 4;

  void serve();
  bool await_work();
  bool pass(bool exiting);
  bool poll(Watched& watched, bool exiting);
  bool poll(Lane& lane, bool exiting);
  bool feed(Lane& lane, bool exiting);
  void finish_failed(Lane& lane, bool exiting);
  void finish(Lane& lane);
  bool any_issued() const;

  const cuda::Context context_;
  const std::function<void()> ring_;

  // The thread's own.
  std::array<Lane, kLanes> lanes_;
  std::vector<Watched> watched_;

  std::mutex mutex_;
  Condition changed_;
  List<Batch, Batch> waiting_;
  List<Batch, Batch> done_;
  std::vector<Watched> recorded_;
  std::vector<cuda::OwnedEvent> idle_events_;
  bool asleep_ = false;
  bool stopping_ = false;

  std::atomic<uint64_t> progress_{0};
  uint64_t progress_seen_ = 0;
  std::thread thread_;
};

}  // namespace sennit::device
