#pragma once

#include <sys/types.h>

#include <vector>

#include "net/progress/poller.h"
#include "net/rail.h"

namespace sennit::net::tcp {

// Gathers frames into one system call. It takes nothing more until the kernel has the whole batch.
class Writer final : public Chore {
 public:
  Writer(Watch& socket, size_t batch_bytes) : socket_(socket), batch_bytes_(batch_bytes) {}
  void start(RailSink& sink) { sink_ = &sink; }

  bool ready() const { return !stalled_ && unsent_ < batch_bytes_ && pieces_.size() + 2 <= kMostPieces; }
  void push(const Header& header, const std::byte* payload);
  void release_memory();
  // The link frees a payload once it is acknowledged, even by a peer that cannot have it yet.
  void on_acknowledged(uint32_t frames);

  size_t weight() const override { return unsent_; }
  void work() override;
  void finish() override;

 private:
  static constexpr size_t kMostPieces = 64;

  struct Piece {
    const std::byte* borrowed = nullptr;  // null: the bytes are in `owned_`
    size_t offset = 0;
    size_t size = 0;
    uint32_t frame = 0;  // the number of the one that lent it
  };

  void append_owned(const std::byte* data, size_t size);
  const std::byte* start_of(const Piece& piece) const {
    return (piece.borrowed != nullptr ? piece.borrowed : owned_.data()) + piece.offset;
  }

  Watch& socket_;
  size_t batch_bytes_;
  RailSink* sink_ = nullptr;
  std::vector<Piece> pieces_;
  std::vector<std::byte> owned_;
  size_t unsent_ = 0;
  ssize_t result_ = 0;  // of the last write: bytes, or a negative errno
  bool stalled_ = false;
};

}  // namespace sennit::net::tcp
