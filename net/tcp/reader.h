#pragma once

#include <sys/types.h>

#include <array>

#include "net/progress/poller.h"
#include "net/rail.h"
#include "net/tcp/writer.h"

namespace sennit::net::tcp {

// Cuts a stream into frames. Small frames are read in batches into a staging area. The rest of a large one is read
// straight to where the sink wants it.
class Reader final : public Chore {
 public:
  Reader(const Watch& socket, Writer& writer) : socket_(socket), writer_(writer) {}
  void start(RailSink& sink) { sink_ = &sink; }

  size_t weight() const override { return payload_left_; }
  void work() override;
  void finish() override;

 private:
  void parse();

  const Watch& socket_;
  Writer& writer_;
  RailSink* sink_ = nullptr;
  ssize_t result_ = 0;  // of the last read: bytes, or a negative errno
  size_t payload_done_ = 0;
  size_t payload_left_ = 0;
  size_t staged_ = 0;
  alignas(64) std::array<std::byte, (size_t{8} << 10) + 4 * sizeof(Header)> staging_;
};

}  // namespace sennit::net::tcp
