#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "process.h"
#include "work.h"

namespace sennit::pytorch {

inline double to_seconds(std::chrono::duration<double> duration) { return duration.count(); }
inline double monotonic_seconds() { return to_seconds(std::chrono::steady_clock::now().time_since_epoch()); }

// This rank's part in one of the engine's groups, and the jobs that it has open there. It keeps each until it has
// landed, so that a script may drop its Work. Thread-safe. Nothing waits for the GIL under its lock.
class Membership : public std::enable_shared_from_this<Membership> {
 public:
  static std::shared_ptr<Membership> adopt(std::shared_ptr<sennit_group> group, bool in_order);

  // Lets the open jobs of every group end, and stops the courier. The groups work on, for later exit handlers, unless
  // `leaving`. With `hurried`, the program has failed, and its peers may never come.
  static void prepare_exit(bool hurried, bool leaving);

  Membership(std::shared_ptr<sennit_group> group, bool in_order);

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool in_order() const { return in_order_; }
  uint64_t collectives() const { return collectives_; }

  // In seconds; 0 for none.
  double timeout() const { return timeout_; }
  void set_timeout(double seconds);

  // What made a job fail, if any has.
  int failure() const { return failure_; }

  // A job has failed after its wait was left to a stream. Warns of the first. May be called under any lock.
  void note_missed(int status, const char* call, const std::string& cause);
  // The program has been told that the group has failed, or has itself aborted it.
  void note_reported() { reported_ = true; }
  // Throws a missed failure, unless one has been reported.
  void raise_unreported();

  bool inherited() const { return born_ != forks(); }
  void require_this_process() const;

  // Null once closed.
  std::shared_ptr<sennit_group> group();

  // A collective starts after the earlier ones whose memory clashes with its own. Throws if nothing was started.
  c10::intrusive_ptr<Work> start(Job job);

  // Waits for the collectives that a fence cannot order this use after, since a copy is involved.
  void make_way_for(const Use& use);

  void forget(Work& work);
  void hand_over();
  void abort(const std::string& reason);

  // Waits for the open jobs, within the timeout. A receive may never be matched, so it gets only a moment.
  void drain(bool hurried, bool with_receives);

  // Drains, fails what is left, and leaves the group.
  void close(bool hurried);

 private:
  using Works = std::vector<c10::intrusive_ptr<Work>>;

  struct Missed {
    int status;
    const char* call;
    std::string cause;
  };

  template <class Test>
  Works open_works(const Test& test);
  bool needs_fence(Work& work);
  size_t post(Work& work, bool fenced);
  void leave();

  const int rank_;
  const int size_;
  const bool in_order_;
  const unsigned born_ = forks();
  std::atomic<double> timeout_ = 0;
  std::atomic<uint64_t> collectives_ = 0;
  std::atomic<int> failure_ = SENNIT_OK;
  std::atomic<bool> reported_ = false;

  std::mutex missed_mutex_;
  std::optional<Missed> missed_;

  std::mutex mutex_;
  std::shared_ptr<sennit_group> group_;
  std::list<c10::intrusive_ptr<Work>> open_;  // oldest first
};

}  // namespace sennit::pytorch
