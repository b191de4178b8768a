#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <vector>

#include "base/recycler.h"
#include "net/buffer_pool.h"
#include "net/frame.h"
#include "net/link/completions.h"
#include "net/link/traffic.h"
#include "net/sharing/turn.h"

namespace sennit::net {

class Mailbox;
struct ByEngagement;

namespace sharing {
class Turnstile;
}

// A frame that waits to be sent, or to be acknowledged.
struct Frame : ListNode<> {
  Header header;
  const std::byte* payload = nullptr;
  Window target;
  Send* owner = nullptr;  // whose memory the payload is; null if it is `copy`
  Buffer copy;
  sharing::Turn::Ticket ticket;
  bool paced = false;
  bool gauged = false;
  bool needs_ports = false;  // it comes from or goes to a GPU
};

// What all the links of an endpoint share.
struct Site {
  struct Notice {
    std::shared_ptr<Link> link;  // null: no notice came, but a message that an expectant mailbox has no receive for
    uint32_t mailbox = 0;
    std::vector<std::byte> bytes;
  };

  explicit Site(int numa_node) : buffers(numa_node) {}

  // A frame with its own copy of the payload.
  Frame& copied_frame(const Header& header, const void* payload) {
    Buffer copy = header.length > 0 ? buffers.copy_of(static_cast<const std::byte*>(payload), header.length) : Buffer();
    Frame& frame = *frames.take();
    frame.header = header;
    frame.copy = std::move(copy);
    frame.payload = frame.copy.data();
    return frame;
  }

  // A frame whose payload stays in the send's memory.
  Frame& lent_frame(const Header& header, Send& owner) {
    Frame& frame = *frames.take();
    frame.header = header;
    frame.owner = &owner;
    frame.payload = owner.data + header.offset;
    return frame;
  }

  void recycle(Frame& frame) {
    frame.unlink();
    frame.copy = {};
    frame.owner = nullptr;
    frame.target.ports = 0;
    frame.ticket = {};
    frame.paced = frame.gauged = frame.needs_ports = false;
    frames.give_back(&frame);
  }

  bool is_open(uint32_t mailbox) const { return mailboxes.contains(mailbox); }

  Pinner* pinner = nullptr;  // null without RDMA
  PortSet direct_ports = 0;  // those that may carry GPU memory
  BufferPool buffers;
  Recycler<Frame> frames{256};
  Completions completions;
  std::unordered_map<uint32_t, Mailbox*> mailboxes;
  std::set<uint32_t> expectant;  // the mailboxes that want to hear of early messages
  std::deque<Notice> notices;    // arrived, and not yet handed to their mailboxes
  List<Link> stirred;            // links that may have something to send

  sharing::Turnstile* turnstile = nullptr;
  List<Link, ByEngagement> engaged;  // links that take turns, and may have transfers open

  std::map<std::string, Traffic> traffic;  // by Rail::device; never erased
};

// How the two halves of a link reach the peer.
class Signals {
 public:
  virtual ~Signals() = default;
  // Queues a frame ahead of all data. One that is not `prompt` waits for other traffic, or for the next tick.
  virtual void signal(const Header& header, const void* payload, bool prompt) = 0;
  // Whether its message will probably need a grant.
  virtual bool expects_large(const Receive& receive) const = 0;
  virtual Window expose(Receive& receive) = 0;
  // On return nothing is written into the window that was granted under this key.
  virtual void withdraw(const Key& key) = 0;
  // Stops every rail's use of the transfer's memory.
  virtual void detach(Send& send) = 0;
  virtual void detach(Receive& receive) = 0;
};

}  // namespace sennit::net
