#pragma once

#include <functional>
#include <vector>

#include "net/link/key_table.h"
#include "net/link/site.h"

namespace sennit::net {

// The sending half of a link: it orders sends by priority and age, and cuts them into frames. A send goes when it has
// a grant, or whole against credit. With neither it asks, and stands aside until the grant comes.
class Outbox {
 public:
  // A frame's worth of a send.
  struct Piece {
    Header header;
    const std::byte* payload = nullptr;
  };

  Outbox(Site& site, Signals& signals) : site_(site), signals_(signals) {}
  Outbox(const Outbox&) = delete;
  Outbox& operator=(const Outbox&) = delete;
  ~Outbox();

  void set_credit(uint32_t credit) { credit_ = credit; }
  void set_one_sided(bool one_sided) { one_sided_ = one_sided; }
  void on_freed(uint32_t freed) {
    if (static_cast<int32_t>(freed - freed_) > 0) freed_ = freed;
  }

  // Whether a small send can skip the queue. If so, the caller sends the header of take_whole and finishes the send.
  bool can_skip_queue(const Send& send) const {
    return queue_.empty() && grants_.empty() && goes_eagerly(send, kSmallMessage);
  }
  Header take_whole(const Send& send);

  void post(Send& send);
  void cancel(Send& send);

  // The send whose turn it is, given that `eager_limit` bytes may go against credit. Null if none can go.
  // Without `fair` it is the most urgent one, even on the turn of the one that has waited longest.
  Send* next(size_t eager_limit, bool fair);
  static size_t next_length(const Send& send, size_t frame_limit) {
    return std::min<uint64_t>(send.size - send.framed_, frame_limit);
  }
  static bool granted(const Send& send) { return send.granted_; }
  static const Window& window_of(const Send& send) { return send.window_; }
  // Whether only RDMA can carry it.
  static bool needs_ports(const Send& send) {
    return send.direct && send.size > 0 && !send.unwanted_ && (send.window_.on_gpu || send.on_gpu());
  }
  bool worth_placing(const Send& send) const {
    return one_sided_ && send.memory != nullptr && send.size > kSmallPinnedMessage;
  }
  // Lets the others pass a send that no rail can carry, until `resume`.
  void set_aside(Send& send);
  void resume();
  // The bytes that could go now, or at least a few dozen frames' worth of them.
  uint64_t backlog() const;
  Piece cut(Send& send, size_t frame_limit);
  // That many of its bytes were copied or acknowledged.
  void settle(Send& send, size_t bytes);

  void on_grant(const Header& header, const Window& window);
  void on_revoke(const Header& header);
  // What is left of that message is not sent, but the send ends as usual.
  void on_withdrawn(const Key& key);

  // Fails the sends that wait for a grant from this mailbox of the peer's, or all sends.
  void fail_waiting(const Error& error, std::optional<uint32_t> to = std::nullopt);
  // Drops the grants for a mailbox that has closed.
  void purge(uint32_t mailbox);

  bool waiting() const { return !open_.empty(); }
  bool queued() const { return !queue_.empty(); }
  // Calls `add(priority, bytes)` with what each open send has yet to deliver.
  void list_undelivered(const std::function<void(int, uint64_t)>& add) const;
  void awaited_mailboxes(std::vector<uint32_t>& into) const;
  void list_unmatched(std::vector<Header>& into) const;

 private:
  // A grant that came before its send, or a revocation that came before its grant.
  struct Grant : ListNode<ByKey> {
    Key key;
    Header header;
    Window window;
  };

  bool has_credit(const Send& send) const { return credit_for(send.size) <= credit_ - (spent_ - freed_); }
  bool goes_eagerly(const Send& send, size_t limit) const {
    return send.size <= limit && !send.direct && !worth_placing(send) && has_credit(send);
  }
  static bool awaits_grant(const Send& send) { return send.asked_ && !send.granted_; }
  void enqueue(Send& send);
  Send* longest_waiting() const;
  void ask(Send& send);
  void apply(Send& send, const Header& grant, const Window& window);
  void keep_or_cancel_out(const Header& header, const Window& window);
  void drop(Grant& grant);

  Site& site_;
  Signals& signals_;
  KeyTable<Send> open_;
  List<Send> queue_;
  List<Send> aside_;
  KeyTable<Grant> grants_;
  bool one_sided_ = false;  // the primary lane is
  uint32_t credit_ = 0;
  uint32_t spent_ = 0;
  uint32_t freed_ = 0;
  uint64_t arrivals_ = 0;
  unsigned frames_since_fair_turn_ = 0;
  Send* turn_of_ = nullptr;  // as of the latest call of next
};

}  // namespace sennit::net
