#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "job.h"

namespace sennit::pytorch {

class Membership;

// A started job. It passes three marks:
//   ended      the engine is done with it. The notice comes under the engine's lock, so it only takes note
//   landed     its copies are made, and its group has let go of it
//   delivered  its futures are complete
// Whoever comes first does the last two: a waiter, a poller or the courier. On a GPU, landing waits until the copies
// have run. So every stream sees the result of a job that has landed, and its memory may go back to any stream's pool.
class Work final : public c10d::Work {
 public:
  Work(std::shared_ptr<Membership> membership, Job job, const std::optional<std::vector<at::Tensor>>& profiled);

  bool isCompleted() override;
  bool isSuccess() const override;
  std::exception_ptr exception() const override;
  int sourceRank() const override;
  std::vector<at::Tensor> result() override;
  bool wait(std::chrono::milliseconds timeout = kNoTimeout) override;
  void abort() override;
  uint64_t getSequencenumber() const override { return sequence_; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  // hasFutureResult stays false: the flight recorder would ask every call for a future, and wake the courier for it.
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override;

  // In the seconds of Python's time.monotonic().
  std::optional<double> finished_at() const;

  bool has_ended() const { return std::atomic_ref(ended_).load(std::memory_order_acquire); }

  // Drives the engine until the job has ended, or for that long. False if it has not. Throws what a signal raises.
  bool await(double seconds);

  // For a job that has ended. False if another thread is at it, and the caller would rather not wait.
  bool land(bool may_wait = true);

 private:
  friend class Membership;
  using Future = c10::intrusive_ptr<c10::ivalue::Future>;

  // NOLINTNEXTLINE(bugprone-exception-escape): the engine cannot unwind, and a lost notice would be a hang
  static void on_notice(void* work, int status, const char* failure, int peer) noexcept;
  void note_end(size_t requests, int status, const char* failure, int peer);
  bool hold_current_stream();
  std::exception_ptr make_copies();
  std::exception_ptr report();
  void deliver();
  Future future_in(Future& slot, const c10::TypePtr& type, std::vector<c10::Device> devices);
  c10::IValue value() const;
  void time_out(double seconds, bool for_good);

  std::shared_ptr<Membership> membership_;
  Job job_;  // its memory and copies are the lander's; the rest stays as it is
  const bool has_copies_;

  // The membership's.
  uint64_t sequence_ = 0;
  std::list<c10::intrusive_ptr<Work>>::iterator place_;
  std::vector<c10::intrusive_ptr<Work>> lands_after_;
  std::atomic<bool> given_up_ = false;   // a wait timed out, or was interrupted
  c10::SmallVector<uint64_t, 1> marks_;  // of its requests' ends, if a stream may wait for them in the host's place
  std::atomic<bool> holds_a_stream_ = false;

  std::mutex state_;  // taken under the engine's lock, so its holder never waits for anything
  size_t open_requests_;
  int status_ = SENNIT_OK;
  std::string failure_;
  int source_ = -1;
  std::chrono::steady_clock::time_point end_time_;
  mutable bool ended_ = false;
  std::atomic<int> waiters_ = 0;
  Future future_;
  Future outcome_;
  bool wanted_by_callback_ = false;
  bool future_claimed_ = false;
  bool outcome_claimed_ = false;

  std::mutex landing_;
  std::atomic<bool> landed_ = false;
};

}  // namespace sennit::pytorch
