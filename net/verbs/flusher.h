#pragma once

#include <memory>

#include "base/clock.h"
#include "net/verbs/completion_queue.h"
#include "net/verbs/queue_pair.h"

namespace sennit::net::verbs {

// Makes a port's writes to a GPU visible there. A completion in host memory can overtake them on the PCI bus, but a
// read from the same GPU cannot. So the port reads a byte, through a queue pair that is connected to itself.
class Flusher final : private CompletionQueue::Listener {
 public:
  // How many reads have completed. It outlives the flusher, for those who wait.
  using Progress = std::shared_ptr<const uint64_t>;

  Flusher(const Port& port, CompletionQueue& queue, const Path& to_itself, const RdmaSettings& settings);

  bool broken() const { return broken_; }
  Progress progress() const { return completed_; }

  // The count of completed reads at which this one is done. Nothing if it cannot be posted.
  std::optional<uint64_t> read(const std::byte* address, uint32_t key);

 private:
  void on_completion(const ibv_wc& /*completion*/, uint32_t /*note*/) override { ++*completed_; }
  void on_failure(const std::string& reason) override;

  OwnMemory sink_;
  CompletionQueue::Seat seat_;
  QueuePair pair_;
  uint64_t posted_ = 0;
  std::shared_ptr<uint64_t> completed_ = std::make_shared<uint64_t>(0);
  bool broken_ = false;
};

// Waits for reads on several ports. A port that has failed cannot read, but its writes do not linger for long either.
class ReadsOrTime final : public Flush {
 public:
  void await(Flusher::Progress progress, uint64_t count) { reads_.emplace_back(std::move(progress), count); }
  void await_time() { only_time_ = true; }
  bool done() const override;

 private:
  std::vector<std::pair<Flusher::Progress, uint64_t>> reads_;
  bool only_time_ = false;
  Time started_ = Clock::now();
};

// Once in a process.
void warn_of_slow_flush(const std::string& reason);

}  // namespace sennit::net::verbs
