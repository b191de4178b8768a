#include "collectives/device/worker.h"

#include <algorithm>
#include <cstdlib>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/thread.h"

namespace sennit::device {
namespace {

using cuda::driver;
using std::chrono::microseconds;
using std::chrono::milliseconds;

// After something has moved it yields for this long, and then naps between looks: a 64th of the time that it has
// waited, within these bounds.
constexpr Duration kSpinTime = microseconds(300);
constexpr Duration kShortestNap = microseconds(20);
constexpr Duration kLongestNap = milliseconds(1);

// The driver tears itself down at exit, and no thread should be inside it then.
class ExitGuard {
 public:
  ExitGuard() { ++inside_; }
  ExitGuard(const ExitGuard&) = delete;
  ExitGuard& operator=(const ExitGuard&) = delete;
  ~ExitGuard() { --inside_; }

  bool exiting() const { return exiting_; }

  // Called after the driver has started, so that this handler runs before the driver's own.
  static void install() {
    static const unsigned kForks = [] {
      std::atexit([] {
        exiting_ = true;
        Time limit = Clock::now() + std::chrono::seconds(1);
        while (kForks == fork_count() && inside_ > 0 && Clock::now() < limit) std::this_thread::yield();
      });
      return fork_count();
    }();
  }

 private:
  static inline std::atomic<int> inside_{0};
  static inline std::atomic<bool> exiting_{false};
};

[[noreturn]] void fail_at_exit() { fail(Fault::kAborted, "its process is exiting"); }

}  // namespace

Worker::Worker(cuda::Context context, std::function<void()> ring) : context_(context), ring_(std::move(ring)) {
  for (Lane& lane : lanes_) lane = {cuda::make_stream(context, true), cuda::make_event(context)};
  ExitGuard::install();
  thread_ = start_thread("sennit-gpu", [this] { serve(); });
}

Worker::~Worker() {
  {
    std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

std::shared_ptr<const Start> Worker::record(cuda::Stream stream) {
  Watched watched{std::make_shared<Start>(), nullptr};
  std::unique_lock lock(mutex_);
  if (!idle_events_.empty()) {
    watched.event = std::move(idle_events_.back());
    idle_events_.pop_back();
  }
  lock.unlock();
  if (!watched.event) watched.event = cuda::make_event(context_);
  driver().cuEventRecord(watched.event.get(), stream);
  std::shared_ptr<const Start> start = watched.start;
  lock.lock();
  recorded_.push_back(std::move(watched));
  lock.unlock();
  changed_.notify_one();
  return start;
}

void Worker::submit(Batch& batch) {
  batch.failure.reset();
  {
    std::scoped_lock lock(mutex_);
    waiting_.insert_sorted(batch, [](const Batch& a, const Batch& b) {
      return place_in_line(a.priority, a.age) < place_in_line(b.priority, b.age);
    });
  }
  changed_.notify_one();
}

bool Worker::withdraw(Batch& batch) {
  std::scoped_lock lock(mutex_);
  Batch* found = waiting_.first();
  while (found != nullptr && found != &batch) found = waiting_.after(*found);
  if (found != nullptr) List<Batch, Batch>::remove(batch);
  return found != nullptr;
}

Batch* Worker::take_done() {
  std::scoped_lock lock(mutex_);
  return done_.pop_front();
}

bool Worker::stood_still() {
  uint64_t progress = progress_;
  bool same = std::exchange(progress_seen_, progress) == progress;
  std::scoped_lock lock(mutex_);
  return same && !asleep_;
}

bool Worker::any_issued() const {
  return std::ranges::any_of(lanes_, [](const Lane& lane) { return lane.batch != nullptr; });
}

void Worker::serve() {
  if (ExitGuard guard; !guard.exiting()) {
    // If this fails, so does every batch.
    driver().cuCtxSetCurrent.attempt(context_);
    // Otherwise asking after an event would spoil a graph that another thread is capturing.
    int mode = cuda::kCaptureRelaxed;
    driver().cuThreadExchangeStreamCaptureMode.attempt(&mode);
  }
  Time last_moved = Clock::now();
  for (size_t known = 0; await_work(); known = watched_.size()) {
    bool moved = watched_.size() > known;
    moved |= pass(ExitGuard().exiting());
    Time now = Clock::now();
    if (moved) {
      last_moved = now;
    } else if (now - last_moved < kSpinTime) {
      std::this_thread::yield();
    } else {
      std::unique_lock lock(mutex_);
      bool has_room = std::ranges::find(lanes_, nullptr, &Lane::batch) != lanes_.end();
      changed_.wait_for(lock, std::clamp<Duration>((now - last_moved) / 64, kShortestNap, kLongestNap),
                        [&] { return stopping_ || !recorded_.empty() || (has_room && !waiting_.empty()); });
    }
  }
}

// False when it is time to stop.
bool Worker::await_work() {
  std::unique_lock lock(mutex_);
  asleep_ = true;
  changed_.wait(
      lock, [&] { return stopping_ || !waiting_.empty() || !recorded_.empty() || !watched_.empty() || any_issued(); });
  asleep_ = false;
  std::ranges::move(recorded_, std::back_inserter(watched_));
  recorded_.clear();
  return !stopping_;
}

bool Worker::pass(bool exiting) {
  bool moved = false;
  for (Lane& lane : lanes_) {
    if (lane.batch != nullptr) moved |= poll(lane, exiting);
    if (lane.batch == nullptr) moved |= feed(lane, exiting);
  }
  size_t ended = std::erase_if(watched_, [&](Watched& watched) { return poll(watched, exiting); });
  if (ended > 0) ring_();
  // A caller's stream may take as long as it likes.
  if (!any_issued()) ++progress_;
  return moved || ended > 0;
}

bool Worker::poll(Watched& watched, bool exiting) {
  try {
    if (exiting) fail_at_exit();
    if (watched.start.use_count() > 1 && !driver().cuEventQuery.ready(watched.event.get())) return false;
  } catch (...) {
    watched.start->failure = current_error();
  }
  watched.start->reached = true;
  std::scoped_lock lock(mutex_);
  idle_events_.push_back(std::move(watched.event));
  return true;
}

bool Worker::poll(Lane& lane, bool exiting) {
  try {
    if (exiting) fail_at_exit();
    if (!driver().cuEventQuery.ready(lane.event.get())) return false;
  } catch (...) {
    finish_failed(lane, exiting);
    return true;
  }
  finish(lane);
  return true;
}

bool Worker::feed(Lane& lane, bool exiting) {
  if (std::scoped_lock lock(mutex_); (lane.batch = waiting_.pop_front()) == nullptr) return false;
  try {
    if (exiting) fail_at_exit();
    lane.batch->issue(lane.stream.get());
    driver().cuEventRecord(lane.event.get(), lane.stream.get());
  } catch (...) {
    finish_failed(lane, exiting);
  }
  return true;
}

// Inside a catch block.
void Worker::finish_failed(Lane& lane, bool exiting) {
  lane.batch->failure = current_error();
  // Part of it may be running.
  if (!exiting) driver().cuStreamSynchronize.attempt(lane.stream.get());
  finish(lane);
}

void Worker::finish(Lane& lane) {
  ++progress_;
  {
    std::scoped_lock lock(mutex_);
    done_.push_back(*std::exchange(lane.batch, nullptr));
  }
  ring_();
}

}  // namespace sennit::device
