#pragma once

#include <vector>

#include "net/link/key_table.h"
#include "net/link/site.h"

namespace sennit::net {

// The receiving half of a link: it matches messages with receives, grants space, and keeps, within the credit that it
// gave, what arrives early. A receive that is never matched holds up nothing else.
class Inbox {
 public:
  Inbox(Site& site, Signals& signals, uint32_t credit) : site_(site), signals_(signals), credit_(credit) {}
  Inbox(const Inbox&) = delete;
  Inbox& operator=(const Inbox&) = delete;
  ~Inbox();

  void post(Receive& receive);
  void cancel(Receive& receive);

  // The receive into which this data frame's payload can go directly, or null.
  Receive* direct_target(const Header& header) const;
  // The payload went into the direct target; null if that was cancelled meanwhile.
  void on_landed(const Header& header, Receive* receive);
  // `holder`, if not empty, owns the payload and may be taken.
  void on_data(const Header& header, const std::byte* payload, Buffer& holder);
  // A frame of a cancelled transfer. It still cost its credit.
  void on_void(const Header& header) { freed_ += header.has(kEager) ? credit_for(header.total) : 0; }
  void on_ask(const Header& header);

  // Fails the receives that wait for this mailbox of the peer's, or for any.
  void fail_waiting(const Error& error, std::optional<uint32_t> from = std::nullopt);
  // Drops what arrived for a mailbox that has closed.
  void purge(uint32_t mailbox);

  bool holds_early(const Key& key) const { return early_.find(key) != nullptr; }
  bool waiting() const { return !posted_.empty(); }
  void awaited_mailboxes(std::vector<uint32_t>& into) const;
  void list_unmatched(std::vector<Header>& into) const;

  uint32_t credit() const { return credit_; }
  // Eager bytes freed so far. It wraps.
  uint32_t freed() const { return freed_; }

 private:
  // An eager message, or an ask, that no receive has matched yet.
  struct Early : ListNode<ByKey> {
    Key key;
    Header header;
    Buffer payload;
  };

  bool admit(Receive& receive, const Header& header);
  void deliver(Receive& receive, const Header& header, const std::byte* payload);
  void count_landed(Receive& receive, const Header& header);
  void answer_ask(Receive& receive, const Header& ask);
  void grant(Receive& receive, const Window& window);
  void keep(const Header& header, Buffer payload);
  void drop(Early& early);
  void finish(Receive& receive);

  Site& site_;
  Signals& signals_;
  KeyTable<Receive> posted_;
  KeyTable<Early> early_;
  uint32_t credit_;
  uint32_t held_ = 0;
  uint32_t freed_ = 0;
};

}  // namespace sennit::net
