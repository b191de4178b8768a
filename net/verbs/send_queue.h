#pragma once

#include <array>

#include "net/rail.h"
#include "net/verbs/completion_queue.h"
#include "net/verbs/queue_pair.h"

namespace sennit::net::verbs {

// Gathers a queue pair's writes, so that one call and one doorbell post them, and asks for few completions.
class SendQueue {
 public:
  static constexpr uint32_t kDepth = 128;

  struct Write {
    const std::byte* data = nullptr;
    uint32_t bytes = 0;
    Placement placement;
    std::optional<uint32_t> immediate;  // with one, the peer gets a completion
  };

  explicit SendQueue(const CompletionQueue::Seat& seat) : seat_(seat) {}

  bool has_room(uint32_t writes) const {
    return gathered_ + writes <= kBatch && added_ - completed_ + writes <= kDepth;
  }
  uint64_t bytes_in_flight() const { return bytes_added_ - bytes_completed_; }

  void add(const Write& write, uint32_t inline_bytes);
  // The errno, or 0.
  int post(ibv_qp* pair);

  // The note of a completed write. All before it are complete too.
  void on_completion(uint32_t note);

 private:
  static constexpr uint32_t kBatch = 32;

  const CompletionQueue::Seat& seat_;
  std::array<ibv_send_wr, kBatch> requests_{};
  std::array<ibv_sge, kBatch> pieces_{};
  uint32_t gathered_ = 0;

  uint32_t added_ = 0;
  uint32_t signalled_ = 0;
  uint32_t completed_ = 0;
  uint64_t bytes_added_ = 0;
  uint64_t bytes_signalled_ = 0;
  uint64_t bytes_completed_ = 0;
  std::array<uint64_t, kDepth> bytes_up_to_{};  // by a signalled write's number
};

}  // namespace sennit::net::verbs
