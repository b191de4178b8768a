#include "net/link/outbox.h"

namespace sennit::net {
namespace {

// One frame in this many goes to the send that has waited longest, so that a low priority always makes progress.
constexpr unsigned kFairTurn = 16;
// Within one mailbox the priorities are one caller's plan, and each such frame delays what it needs sooner.
constexpr unsigned kFairTurnWithinMailbox = 64;

// A verbs frame can be twice the size of any other.
unsigned weight_of(const Header& header) { return header.length > kMaxPlacedPayload / 2 ? 2 : 1; }

}  // namespace

Outbox::~Outbox() {
  for (Grant* grant : grants_.all()) drop(*grant);
}

Header Outbox::take_whole(const Send& send) {
  Header header = Header::about(Kind::kData, send.key, send.signature, send.size);
  header.flags = kEager;
  header.length = static_cast<uint32_t>(send.size);
  spent_ += credit_for(send.size);
  return header;
}

void Outbox::post(Send& send) {
  send.framed_ = send.settled_ = 0;
  send.arrival_ = ++arrivals_;
  send.window_ = {};
  send.granted_ = send.asked_ = send.started_ = send.unwanted_ = false;
  open_.insert(send);
  enqueue(send);
  if (Grant* grant = grants_.find(send.key)) {
    apply(send, grant->header, grant->window);
    drop(*grant);
  }
}

void Outbox::enqueue(Send& send) {
  queue_.insert_sorted(send, [](const Send& a, const Send& b) {
    if (a.priority != b.priority) return a.priority > b.priority;
    return a.age != b.age ? a.age < b.age : a.arrival_ < b.arrival_;
  });
}

void Outbox::set_aside(Send& send) {
  List<Send>::remove(send);
  aside_.push_back(send);
}

void Outbox::resume() {
  while (Send* send = aside_.pop_front()) enqueue(*send);
}

void Outbox::cancel(Send& send) {
  if (!KeyTable<Send>::holds(send)) return;
  if (send.started_) signals_.detach(send);
  List<Send>::remove(send);
  open_.remove(send);
}

Send* Outbox::longest_waiting() const {
  Send* oldest = queue_.first();
  if (oldest->priority == queue_.last()->priority) return oldest;
  for (Send* send = oldest; send != nullptr; send = queue_.after(*send)) {
    if (send->arrival_ < oldest->arrival_) oldest = send;
  }
  return oldest;
}

Send* Outbox::next(size_t eager_limit, bool fair) {
  while (Send* most_urgent = queue_.first()) {
    turn_of_ = frames_since_fair_turn_ + 1 >= kFairTurn ? longest_waiting() : nullptr;
    if (turn_of_ != nullptr && turn_of_->key.from == most_urgent->key.from &&
        frames_since_fair_turn_ + 1 < kFairTurnWithinMailbox) {
      turn_of_ = nullptr;
    }
    Send& send = fair && turn_of_ != nullptr ? *turn_of_ : *most_urgent;
    if (send.granted_ || goes_eagerly(send, eager_limit)) return &send;
    List<Send>::remove(send);
    ask(send);
  }
  return nullptr;
}

void Outbox::ask(Send& send) {
  send.asked_ = true;
  signals_.signal(Header::about(Kind::kAsk, send.key, send.signature, send.size), nullptr, true);
}

uint64_t Outbox::backlog() const {
  constexpr int kMostSends = 32;
  uint64_t bytes = 0;
  const Send* send = queue_.first();
  for (int i = 0; i < kMostSends && send != nullptr; ++i, send = queue_.after(*send)) {
    bytes += send->size - send->framed_;
  }
  return bytes;
}

Outbox::Piece Outbox::cut(Send& send, size_t frame_limit) {
  Piece piece{.header = {}, .payload = send.data + send.framed_};
  if (send.granted_) {
    piece.header = Header::about(Kind::kData, send.key, send.signature, send.size);
    piece.header.flags = (send.asked_ ? kAsked : 0) | (send.unwanted_ ? kVoid : 0);
    piece.header.offset = send.framed_;
    piece.header.length = static_cast<uint32_t>(next_length(send, frame_limit));
  } else {
    piece.header = take_whole(send);
  }
  frames_since_fair_turn_ = &send == turn_of_ ? 0 : frames_since_fair_turn_ + weight_of(piece.header);
  send.started_ = true;
  send.framed_ += piece.header.length;
  if (send.framed_ == send.size) List<Send>::remove(send);
  return piece;
}

void Outbox::settle(Send& send, size_t bytes) {
  send.settled_ += bytes;
  if (send.settled_ < send.size) return;
  open_.remove(send);
  site_.completions.finish(send);
}

void Outbox::on_grant(const Header& header, const Window& window) {
  Send* send = open_.find(header.key());
  if (send == nullptr || send->started_) return keep_or_cancel_out(header, window);
  if (awaits_grant(*send)) enqueue(*send);
  apply(*send, header, window);
}

void Outbox::on_revoke(const Header& header) { keep_or_cancel_out(header, {}); }

void Outbox::on_withdrawn(const Key& key) {
  if (Grant* grant = grants_.find(key); grant != nullptr && grant->window) {
    grant->window = {};
    grant->header.flags |= kVoid;
  }
  if (Send* send = open_.find(key); send != nullptr && send->window_) {
    send->window_ = {};
    send->unwanted_ = true;
  }
}

void Outbox::apply(Send& send, const Header& grant, const Window& window) {
  if (send.signature == grant.signature() && send.size <= grant.total) {
    send.granted_ = true;
    send.window_ = window;
    send.unwanted_ = grant.has(kVoid);
    return;
  }
  // The ask shows the receiver the same mismatch.
  if (!send.asked_) ask(send);
  cancel(send);
  site_.completions.fail(send, mismatch(send.signature, grant.signature(), send.size, grant.total));
}

void Outbox::keep_or_cancel_out(const Header& header, const Window& window) {
  if (Grant* earlier = grants_.find(header.key())) return drop(*earlier);
  if (!site_.is_open(header.from)) return;
  auto grant = std::make_unique<Grant>();
  grant->key = header.key();
  grant->header = header;
  grant->window = window;
  grants_.insert(*grant);
  static_cast<void>(grant.release());
}

void Outbox::drop(Grant& grant) {
  std::unique_ptr<Grant> owned(&grant);
  grants_.remove(grant);
}

void Outbox::fail_waiting(const Error& error, std::optional<uint32_t> to) {
  for (Send* send : open_.all()) {
    if (to && (send->key.to != *to || !awaits_grant(*send))) continue;
    cancel(*send);
    site_.completions.fail(*send, {error, {}});
  }
}

void Outbox::purge(uint32_t mailbox) {
  for (Grant* grant : grants_.all()) {
    if (grant->key.from == mailbox) drop(*grant);
  }
}

void Outbox::list_undelivered(const std::function<void(int, uint64_t)>& add) const {
  for (const Send* send : open_.all()) add(send->priority, send->size - send->settled_);
}

void Outbox::awaited_mailboxes(std::vector<uint32_t>& into) const {
  for (const Send* send : open_.all()) {
    if (awaits_grant(*send)) into.push_back(send->key.to);
  }
}

void Outbox::list_unmatched(std::vector<Header>& into) const {
  for (const Grant* grant : grants_.all()) {
    if (grant->header.kind == Kind::kGrant) into.push_back(grant->header);
  }
}

}  // namespace sennit::net
