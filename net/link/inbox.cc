#include "net/link/inbox.h"

#include <cstring>

namespace sennit::net {
namespace {

// Neither memcpy nor a socket read promises any order, so a watcher could see a flag before the data that it covers.
void copy_in_order(std::byte* to, const std::byte* from, size_t bytes) {
  size_t done = 0;
  auto store_bytes_until = [&](size_t end) {
    for (; done < end; ++done) {
      __atomic_store_n(reinterpret_cast<uint8_t*>(to + done), static_cast<uint8_t>(from[done]), __ATOMIC_RELEASE);
    }
  };
  store_bytes_until(std::min(bytes, -reinterpret_cast<uintptr_t>(to) % sizeof(uint64_t)));
#pragma GCC unroll 8
  for (; done + sizeof(uint64_t) <= bytes; done += sizeof(uint64_t)) {
    uint64_t word = 0;
    std::memcpy(&word, from + done, sizeof word);
    __atomic_store_n(reinterpret_cast<uint64_t*>(to + done), word, __ATOMIC_RELEASE);
  }
  store_bytes_until(bytes);
}

bool fits(const Receive& receive, const Header& header) {
  return receive.signature == header.signature() && header.total <= receive.capacity;
}

}  // namespace

Inbox::~Inbox() {
  for (Early* early : early_.all()) drop(*early);
}

void Inbox::post(Receive& receive) {
  receive.size = receive.landed_ = 0;
  receive.exposed_ = receive.granted_ = receive.asked_ = receive.awaits_ask_ = false;
  posted_.insert(receive);
  Early* early = early_.find(receive.key);
  if (early == nullptr) {
    if (receive.direct || (receive.capacity > kSmallPinnedMessage && signals_.expects_large(receive))) {
      grant(receive, signals_.expose(receive));
    }
    return;
  }
  if (early->header.kind == Kind::kAsk) {
    answer_ask(receive, early->header);
  } else if (admit(receive, early->header)) {
    deliver(receive, early->header, early->payload.data());
  }
  drop(*early);
}

void Inbox::cancel(Receive& receive) {
  if (!KeyTable<Receive>::holds(receive)) return;
  signals_.detach(receive);
  posted_.remove(receive);
  if (receive.exposed_) signals_.withdraw(receive.key);
}

void Inbox::finish(Receive& receive) {
  // A frame that came twice may still be landing on another lane.
  signals_.detach(receive);
  posted_.remove(receive);
  site_.completions.finish(receive);
}

void Inbox::grant(Receive& receive, const Window& window) {
  receive.granted_ = true;
  receive.exposed_ = static_cast<bool>(window);
  Header header = Header::about(Kind::kGrant, receive.key, receive.signature, receive.capacity);
  header.length = window ? sizeof window : 0;
  signals_.signal(header, &window, true);
}

// Fails the receive unless the message is the one that it expects.
bool Inbox::admit(Receive& receive, const Header& header) {
  if (fits(receive, header)) return true;
  cancel(receive);
  site_.completions.fail(receive, mismatch(receive.signature, header.signature(), header.total, receive.capacity));
  return false;
}

Receive* Inbox::direct_target(const Header& header) const {
  Receive* receive = posted_.find(header.key());
  return receive != nullptr && !receive->ordered && !receive->on_gpu() && fits(*receive, header) ? receive : nullptr;
}

void Inbox::on_landed(const Header& header, Receive* receive) {
  if (header.has(kEager)) freed_ += credit_for(header.length);
  if (receive != nullptr) count_landed(*receive, header);
}

void Inbox::on_data(const Header& header, const std::byte* payload, Buffer& holder) {
  Receive* receive = posted_.find(header.key());
  if (receive == nullptr && header.has(kEager) && site_.is_open(header.to)) {
    return keep(header, holder ? std::move(holder) : site_.buffers.copy_of(payload, header.length));
  }
  if (header.has(kEager)) freed_ += credit_for(header.length);
  // Granted data without a receive belongs to one that was cancelled.
  if (receive != nullptr && admit(*receive, header)) deliver(*receive, header, payload);
}

void Inbox::deliver(Receive& receive, const Header& header, const std::byte* payload) {
  bool stored = header.has(kPlaced) || header.length == 0;
  if (header.has(kPlaced) && !receive.exposed_) fail_protocol("a write without a window");
  if (!stored && receive.on_gpu()) fail(Fault::kMismatch, "it sent a message for GPU memory without RDMA");
  stored = stored || (header.length == header.total && receive.consume({payload, header.length}));
  if (!stored && receive.ordered) {
    copy_in_order(receive.data + header.offset, payload, header.length);
  } else if (!stored) {
    std::memcpy(receive.data + header.offset, payload, header.length);
  }
  count_landed(receive, header);
}

void Inbox::count_landed(Receive& receive, const Header& header) {
  if (receive.landed_ > 0 && receive.size != header.total) fail_protocol("two sizes for its message");
  receive.size = header.total;
  receive.landed_ += header.length;
  if (receive.landed_ > receive.size) fail_protocol("more data than its message has");
  if (receive.landed_ < receive.size) return;
  if (header.has(kEager) && receive.granted_) {
    signals_.signal(Header::about(Kind::kRevoke, receive.key), nullptr, false);
  }
  // Data can overtake its ask on another rail. Ending now would leave that ask unmatched for ever.
  receive.awaits_ask_ = header.has(kAsked) && !receive.asked_;
  if (!receive.awaits_ask_) finish(receive);
}

void Inbox::on_ask(const Header& header) {
  if (Receive* receive = posted_.find(header.key())) {
    answer_ask(*receive, header);
  } else if (site_.is_open(header.to)) {
    keep(header, {});
  }
}

void Inbox::answer_ask(Receive& receive, const Header& ask) {
  // A grant shows the sender the same mismatch. Without one it would wait until the receiver's mailbox closes.
  if (!fits(receive, ask) && !receive.granted_) grant(receive, {});
  if (!admit(receive, ask)) return;
  receive.asked_ = true;
  if (receive.awaits_ask_) {
    finish(receive);
  } else if (!receive.granted_) {
    grant(receive, ask.total > kSmallMessage || receive.direct || receive.memory != nullptr ? signals_.expose(receive)
                                                                                            : Window());
  }
}

void Inbox::keep(const Header& header, Buffer payload) {
  if (header.has(kEager)) {
    if (credit_for(header.length) > credit_ - held_) fail_protocol("more than its credit");
    held_ += credit_for(header.length);
  }
  auto early = std::make_unique<Early>();
  early->key = header.key();
  early->header = header;
  early->payload = std::move(payload);
  early_.insert(*early);
  static_cast<void>(early.release());
  if (site_.expectant.contains(header.to)) site_.notices.push_back({nullptr, header.to, {}});
}

void Inbox::drop(Early& early) {
  std::unique_ptr<Early> owned(&early);
  early_.remove(early);
  if (!early.header.has(kEager)) return;
  held_ -= credit_for(early.header.length);
  freed_ += credit_for(early.header.length);
}

void Inbox::fail_waiting(const Error& error, std::optional<uint32_t> from) {
  for (Receive* receive : posted_.all()) {
    if (from && receive->key.from != *from) continue;
    cancel(*receive);
    site_.completions.fail(*receive, {error, {}});
  }
}

void Inbox::purge(uint32_t mailbox) {
  for (Early* early : early_.all()) {
    if (early->key.to == mailbox) drop(*early);
  }
}

void Inbox::awaited_mailboxes(std::vector<uint32_t>& into) const {
  for (const Receive* receive : posted_.all()) into.push_back(receive->key.from);
}

void Inbox::list_unmatched(std::vector<Header>& into) const {
  for (const Early* early : early_.all()) into.push_back(early->header);
}

}  // namespace sennit::net
