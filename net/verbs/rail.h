#pragma once

#include <functional>
#include <memory>
#include <span>

#include "net/rail.h"
#include "net/verbs/fabric.h"
#include "net/verbs/send_queue.h"

namespace sennit::net::verbs {

// What the other end needs to write to a rail. It is sent as it is.
struct RailAddress {
  QueuePair::Address pair;
  uint64_t ring = 0;
  uint32_t ring_key = 0;
  uint32_t ring_bytes = 0;
};

// Frames over one queue pair. They are a stream of 64-byte units, which the sender gathers in its half of the rail's
// memory and writes to the same place in the peer's ring. A placed payload goes by a write of its own, just before its
// header. The immediate word of each write to the ring says how far the stream now reaches, and how many of the other
// direction's units and receives are free again, so no sender ever overruns its peer.
class VerbsRail final : public Rail, private CompletionQueue::Listener {
 public:
  // Gets nothing once both directions work, or else what went wrong. It may destroy the rail.
  using Verdict = std::function<void(const std::optional<std::string>& trouble)>;

  VerbsRail(Fabric& fabric, int port, int peer_port, const Path& path, Verdict verdict);
  ~VerbsRail() override;

  // For set-up, in this order. The queue pair may be connected on another thread.
  RailAddress address() const;
  void aim_at(const RailAddress& theirs);
  const std::shared_ptr<QueuePair>& queue_pair() const { return pair_; }
  // Lets the peer hear this end, which makes it answer. The first call sends a packet of full size.
  void call();

  Traits traits() const override { return traits_; }
  std::string describe() const override { return description_; }
  std::string device() const override;
  void start(RailSink& sink) override { sink_ = &sink; }
  bool ready(size_t payload) override;
  void push(const Header& header, const std::byte* payload) override;
  void place(const Header& header, const std::byte* payload, const Placement& placement) override;
  void flush() override;
  void close() override;
  void abandon() override;

 private:
  void on_completion(const ibv_wc& completion, uint32_t note) override;
  void on_failure(const std::string& reason) override;

  bool has_requests_to_spare() const;
  bool has_room() const { return written_ - freed_ < units_; }
  void append(std::span<const std::byte>& bytes);
  void write_gathered();
  void write_to_ring(uint32_t first_unit, uint32_t bytes, uint32_t flags = 0);
  bool owes_credit() const;
  int post_receives(uint32_t count);
  bool take_immediate(uint32_t word);
  void shake_hands(bool confirmed);
  void read_frames();

  Fabric& fabric_;
  Traits traits_;
  std::string description_;
  Verdict verdict_;
  RailSink* sink_ = nullptr;

  uint32_t own_ring_bytes_;
  OwnMemory memory_;  // the ring, then the outgoing half
  CompletionQueue::Seat seat_;
  std::shared_ptr<QueuePair> pair_;  // null once closed
  SendQueue sends_;
  RailAddress theirs_;
  uint32_t units_ = 0;  // of each ring; a power of two

  // Positions count units and wrap.
  uint32_t written_ = 0;
  uint32_t sent_ = 0;
  uint32_t freed_ = 0;
  uint8_t receives_used_ = 0;  // of the peer's
  uint8_t receives_renewed_by_peer_ = 0;
  std::span<const std::byte> unwritten_;  // of a payload that the ring had no room for
  uint32_t unwritten_frame_ = 0;          // its number
  bool called_ = false;
  bool answered_ = false;
  bool refused_ = false;

  uint32_t arrived_ = 0;
  uint32_t read_ = 0;
  uint32_t read_as_told_ = 0;
  uint8_t receives_taken_ = 0;
  uint8_t receives_renewed_ = 0;
  uint8_t receives_renewed_as_told_ = 0;
  size_t payload_done_ = 0;
  size_t payload_left_ = 0;
};

}  // namespace sennit::net::verbs
