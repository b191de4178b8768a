#pragma once

#include <array>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/clock.h"
#include "perf/failure.h"
#include "perf/options.h"
#include "sennit.h"

namespace sennit::perf {

struct DestroyGroup {
  void operator()(sennit_group* group) const { sennit_group_destroy(group); }
};
using OwnedGroup = std::unique_ptr<sennit_group, DestroyGroup>;

// A failure that every process throws at the same point.
class AgreedFailure : public Failure {
 public:
  using Failure::Failure;
};

// Text of a fixed size, for control traffic.
template <size_t kSize>
class FixedText {
 public:
  FixedText() = default;
  explicit FixedText(const std::string& words) { words.copy(letters_.data(), kSize - 1); }
  std::string get() const { return letters_.data(); }

 private:
  std::array<char, kSize> letters_{};
};

std::string host_name();

// This process's place among the processes of a run, and how it ends with them.
class Job {
 public:
  explicit Job(OwnedGroup world) : world_(std::move(world)) {}

  sennit_group* world() const { return world_.get(); }
  int process() const { return sennit_group_rank(world()); }
  int processes() const { return sennit_group_size(world()); }

  // Runs a step that involves no other process. If it throws on any, all throw an AgreedFailure with its cause.
  void agree(const std::function<void()>& step) const;

  // Throws an AgreedFailure that names the first term on which two processes differ.
  void compare(const std::vector<std::string>& terms) const;

  // Forms the groups of NCCL_TESTS_SPLIT and finds the processes on this host. What follows needs it.
  void arrange(const Options& options);

  // The processes that run collectives with this one, and the ranks in them.
  sennit_group* peers() const { return peers_ ? peers_.get() : world(); }
  int first_rank() const { return sennit_group_rank(peers()) * ranks_per_process_; }
  int ranks() const { return sennit_group_size(peers()) * ranks_per_process_; }
  const std::vector<int>& ranks_in_groups() const { return ranks_in_groups_; }

  int place_on_host() const { return place_on_host_; }
  int processes_on_host() const { return processes_on_host_; }

  // Applies -T to control traffic, once set-up is over.
  void limit_waits(int seconds) const;

  // Throws if another process has died or failed. For loops that wait on something other than sennit.
  void check_others();

  // Runs `work` for each index on its own thread, the first on this one. A failure ends the run.
  void in_parallel(int count, const std::function<void(int)>& work);

  // Reports the failure, tells the other processes and exits. Threads may be stuck in a library, so nothing unwinds.
  [[noreturn]] void end(const Failure& seen);
  void before_end(std::function<void(const Failure&)> action) { before_end_ = std::move(action); }

 private:
  Failure with_first_cause(const Failure& failure);

  OwnedGroup world_;
  OwnedGroup peers_;
  int ranks_per_process_ = 1;
  std::vector<int> ranks_in_groups_;
  int place_on_host_ = 0;
  int processes_on_host_ = 0;

  std::mutex watch_mutex_;
  std::byte never_sent_{};
  OwnedGroup watched_;
  sennit_request* watch_ = nullptr;

  std::mutex end_mutex_;
  std::function<void(const Failure&)> before_end_;
};

// The idle turn of one polling wait. Yields the core as NCCL's proxy does, and throws at -T or for a lost process.
class Patience {
 public:
  Patience(Job& job, int timeout) : job_(job), timeout_(timeout) {}
  void idle();

 private:
  Job& job_;
  int timeout_;
  Time start_;
  Time next_check_;
};

}  // namespace sennit::perf
