#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/settings.h"
#include "net/buffer_pool.h"
#include "net/card.h"
#include "net/topology/topology.h"
#include "net/transfer.h"

namespace sennit::net {

class Doorbell;
struct Status;

// Owns the messages addressed to one number. Callbacks run under the endpoint's lock, and may post and cancel.
class Mailbox {
 public:
  virtual ~Mailbox() = default;

  // What a peer passed to Endpoint::notify. The bytes are the peer's, so check them.
  virtual void on_notice(const std::shared_ptr<Link>& /*link*/, std::span<const std::byte> /*notice*/) {}

  // A message, or the request to send one, has come ahead of its receive. Runs only after Endpoint::expect_early.
  virtual void on_early() {}

  // Runs about ten times a second.
  virtual void on_tick(Time /*now*/) {}

  // Adds what it is doing to a snapshot for `sennit top`.
  virtual void report(Status& /*status*/) const {}

  // On each tick, for every message, request or grant that the mailbox `theirs` sent and nothing here has matched.
  virtual void on_unmatched(Link& /*link*/, uint32_t /*theirs*/, const Key& /*key*/, const Signature& /*signature*/) {}
};

// A rank's presence on the network: its listeners, its links to other endpoints and the thread that drives them when
// no caller does. Any number of mailboxes share it, and it may link to itself.
class Endpoint {
 public:
  using Lock = std::unique_lock<std::mutex>;

  Endpoint(const Settings& settings, Host host);

  // Gives peers a bounded moment to take what was sent. All mailboxes must be closed. Call without the lock.
  ~Endpoint();

  const Card& card() const;
  const Host& host() const { return host_; }
  const Settings& settings() const { return settings_; }

  // True in a forked child, where the endpoint is gone: lock and poll throw.
  bool inherited() const { return forks_ != fork_count(); }

  Lock lock();

  // One pass of progress. Never blocks: it does nothing while another thread holds the lock. Call without the lock.
  void poll();

  // The caller will not wait soon, so the background thread takes over now. Call without the lock.
  void hand_over();

  // Pins memory for the transfers that name the result, or that lie within it. The result may outlive the endpoint.
  // Null for host memory that need not or cannot be pinned; throws for GPU memory that cannot. Call without the lock.
  std::shared_ptr<Pinned> pin(const LastingMemory& memory);

  // Everything below needs the lock.

  // Numbers are never reused. After closing, what arrives for the number is dropped, and the peers' transfers that
  // wait for it fail. Cancel the mailbox's own transfers first.
  uint32_t open(Mailbox& mailbox);
  void close(uint32_t mailbox);
  // Closed for the peers, but `sennit top` shows its owner's failure until close, which must still follow.
  void close_as_failed(uint32_t mailbox);

  // The link to that endpoint. It connects on first use, in the background; transfers can be posted at once.
  // If the peer has sent to the mailbox `reader` and gone, it is the failed link, which still has the message.
  // No copy of the pointer may outlive this endpoint.
  std::shared_ptr<Link> link_to(const Card& peer, uint32_t reader = 0);

  // Whether the link has failed without a goodbye from its peer.
  bool broke(const Link& link) const;
  // Why it has failed, in any way, or null.
  const Error* failure(const Link& link) const;
  // Whether it has a rail, on which heartbeats come.
  bool hears(const Link& link) const;
  // Whether its peer has missed heartbeats, or cannot be reached.
  bool silent(const Link& link) const;
  // Redials every peer whose rails have all broken, which otherwise waits for a transfer. So the links of processes
  // that were killed fail, and are freed.
  void call_lost_peers();
  // For messages: the peer's host name and process, and the transport.
  std::string describe(const Link& link) const;

  // Callbacks never run inside these, and the frames may wait for the next flush, poll or wait.
  void post(Link& link, Send& send);
  void post(Link& link, Receive& receive);

  // Whether the peer has sent, or asked to send, a message that no receive has matched yet.
  bool holds_early(const Link& link, const Key& key) const;
  void expect_early(uint32_t mailbox, bool expects);

  // On return the transfer's memory is no longer used and no callback will run. Harmless if it is not pending.
  void cancel(Send& send);
  void cancel(Receive& receive);

  // Sends up to kMaxNoticeBytes to a mailbox, unmatched and ahead of queued data. Lost only if the link fails.
  void notify(Link& link, uint32_t mailbox, std::span<const std::byte> notice);

  // Puts what was posted on its way and runs the callbacks that are due.
  void flush();

  // For GPU memory that a message from that link has just landed in. Null if there is nothing to wait for.
  std::unique_ptr<Flush> flush_gpu_writes(const Link& link, Pinned& memory, const std::byte* address);

  // Drives progress, then sleeps, until `done` is true, which a callback must bring about. Releases the lock meanwhile.
  // Returns at the deadline all the same.
  void wait(Lock& lock, const bool& done, Time deadline = Time::max());

  // See net/progress/doorbell.h. Destroy it under the lock too.
  std::unique_ptr<Doorbell> doorbell(std::function<bool()> look);

  // Says that ranks outnumber cores here, so that waiters yield at once.
  void expect_crowding();

  // For memory that peers' data lands in. It is placed near the NIC.
  BufferPool& buffers();

 private:
  class Core;

  Settings settings_;
  Host host_;
  unsigned forks_ = fork_count();
  std::unique_ptr<Core> core_;
};

}  // namespace sennit::net
