#pragma once

#include <cstddef>
#include <string>

#include "net/frame.h"

namespace sennit::net {

// Takes what a rail receives. Any of these may close the rail, but none destroys it.
class RailSink {
 public:
  virtual ~RailSink() = default;

  // A whole frame, in the rail's memory.
  virtual void on_frame(const Header& header, const std::byte* payload) = 0;

  // A frame whose payload is still coming. It goes to landing(), which may move between calls.
  virtual void begin_frame(const Header& header) = 0;
  virtual std::byte* landing() = 0;
  virtual void end_frame() = 0;

  // A rail that was not ready may be so now.
  virtual void on_room() = 0;

  // Nothing more will arrive.
  virtual void on_broken(const std::string& reason) = 0;
};

// Where a one-sided rail writes a payload, and the key of the memory that it comes from.
struct Placement {
  uint64_t address = 0;
  uint32_t remote_key = 0;
  uint32_t local_key = 0;
};

// One ordered path for frames to a peer. This is all that a transport implements: matching, credit, priority,
// acknowledgements and failover are the link's. Nothing blocks, and everything runs under the endpoint's lock.
class Rail {
 public:
  struct Traits {
    // Push copies the frame, and it is lost only with the peer. Such a rail needs no acknowledgements.
    bool lossless = false;
    size_t max_payload = kSmallMessage;
    // The RDMA ports at its two ends, if it can write into the peer's memory.
    int port = -1;
    int peer_port = -1;

    bool one_sided() const { return port >= 0; }
  };

  virtual ~Rail() = default;
  virtual Traits traits() const = 0;
  virtual std::string describe() const = 0;
  // What its traffic is counted under: the transport, and this end's address or port.
  virtual std::string device() const { return describe(); }
  virtual void start(RailSink& sink) = 0;

  // Whether a frame with this payload can be pushed. A rail keeps its queue short, since priority ends here. It also
  // takes only so much between two polls, however fast its peer is, since a link sends until it is refused.
  virtual bool ready(size_t payload) = 0;

  // Unless the rail is lossless, the payload stays in use until it is acknowledged or release_memory has returned.
  virtual void push(const Header& header, const std::byte* payload) = 0;

  // For one-sided rails, in place of push. The payload has been written when the header arrives.
  virtual void place(const Header& /*header*/, const std::byte* /*payload*/, const Placement& /*placement*/) {}

  // What was pushed leaves by the end of this pass.
  virtual void flush() = 0;

  // The link has begun to bound the bytes in flight. Called once.
  virtual void on_paced() {}

  // Whether other rails carry the traffic, so that this one may be looked at less often.
  virtual void stand_by(bool /*idle*/) {}

  // Stops reading the payloads of pushed frames. A one-sided rail cannot, and is closed instead.
  virtual void release_memory() {}

  // Stops at once; the sink hears nothing more, and nothing more is written into any window.
  virtual void close() = 0;

  // The same for a rail whose path may be dead. It waits for nothing that is on its way out.
  virtual void abandon() { close(); }
};

}  // namespace sennit::net
