#pragma once

#include "collectives/block.h"
#include "kernels/wire.h"

// A block's sends and receives, as the endpoint sees them.
namespace sennit {

class Block::Outgoing final : public net::Send {
 public:
  explicit Outgoing(Block& block) : block_(block) {}
  uint32_t step = 0;

  int peer() const { return block_.schedule.steps[step].peer; }
  void on_done() override { block_.on_transfer_done(step); }
  void on_failed(const net::Failure& failure) override { block_.on_transfer_failed(step, failure, signature); }

 private:
  Block& block_;
};

class Block::Incoming final : public net::Receive {
 public:
  explicit Incoming(Block& block) : block_(block) {}
  uint32_t step = 0;

  int peer() const { return block_.schedule.steps[step].peer; }
  bool consume(std::span<const std::byte> message) override {
    return (message.size() == capacity || block_.must_widen(step, message.size())) && block_.consume(step, message);
  }
  void on_done() override {
    bool narrow = block_.must_widen(step, size);
    if (narrow && !block_.states_[step].widened) kernels::widen(data, size / sizeof(uint16_t), data);
    if (size == capacity || narrow) return block_.on_received(step);
    on_failed({Error(Fault::kMismatch, text("a message of {} bytes met a receive of {} bytes", size, capacity)), {}});
  }
  void on_failed(const net::Failure& failure) override { block_.on_transfer_failed(step, failure, signature); }

 private:
  Block& block_;
};

}  // namespace sennit
