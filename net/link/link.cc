// A link's traffic. link_health.cc has the life and death of its rails.
#include "net/link/link.h"

#include <algorithm>
#include <cstring>

namespace sennit::net {

Link::Link(Site& site, Card peer, Terms mine, Duration silence_limit)
    : site_(site),
      peer_(std::move(peer)),
      mine_(std::move(mine)),
      inbox_(site, *this, mine_.credit),
      outbox_(site, *this),
      silence_limit_(silence_limit) {}

Link::~Link() {
  while (Frame* frame = signals_.first()) site_.recycle(*frame);
}

void Link::post(Send& send) {
  site_.completions.begin(send, *this);
  if (failure_) return site_.completions.fail(send, {*failure_, {}});
  urgency::note(send.priority);
  if (primary_ != nullptr && primary_->traits().lossless && outbox_.can_skip_queue(send) &&
      primary_->rail().ready(send.size)) {
    Header header = outbox_.take_whole(send);
    primary_->push(header, send.data);
    return site_.completions.finish(send);
  }
  carries_bulk_ |= send.size > kSmallMessage;
  outbox_.post(send);
  stir();
}

void Link::post(Receive& receive) {
  site_.completions.begin(receive, *this);
  // What arrived before a failure is still good: a peer may finish its part and go.
  inbox_.post(receive);
  if (failure_) return inbox_.fail_waiting(*failure_);
  if (primary_ == nullptr || credit_due()) stir();
}

void Link::notify(uint32_t mailbox, std::span<const std::byte> notice) {
  signal({.kind = Kind::kNotice, .length = static_cast<uint32_t>(notice.size()), .to = mailbox}, notice.data(), true);
}

void Link::signal(const Header& header, const void* payload, bool prompt) {
  if (failure_) return;
  signals_.push_back(site_.copied_frame(header, payload));
  if (prompt) stir();
}

Window Link::expose(Receive& receive) {
  return primary_ != nullptr ? primary_->rail().expose(receive.data, receive.capacity) : Window();
}

void Link::withdraw(const Window& window) {
  if (primary_ != nullptr) primary_->rail().withdraw(window);
}

void Link::detach(Send& send) {
  // Its frames have numbers, so they must still arrive; copies take their place.
  auto replace_in = [&](List<Frame>& frames) {
    for (Frame* frame = frames.first(); frame != nullptr; frame = frames.after(*frame)) {
      if (frame->owner != &send) continue;
      frame->owner = nullptr;
      if (!failure_) frame->copy = site_.buffers.copy_of(frame->payload, frame->header.length);
      frame->payload = frame->copy.data();
    }
  };
  replace_in(signals_);
  for (const auto& lane : lanes_) {
    if (lane->alive()) lane->rail().release_memory();
    replace_in(lane->unacknowledged());
  }
}

void Link::detach(Receive& receive) {
  for (const auto& lane : lanes_) lane->detach(receive);
}

void Link::purge(uint32_t mailbox) {
  inbox_.purge(mailbox);
  outbox_.purge(mailbox);
  if (credit_due()) stir();
}

std::vector<Header> Link::unmatched() const {
  std::vector<Header> headers;
  inbox_.list_unmatched(headers);
  outbox_.list_unmatched(headers);
  return headers;
}

void Link::pump() {
  if (primary_ == nullptr) return;
  pump_signals();
  // An urgent frame does not wait for a lowly one whose turn it is, but which cannot go yet.
  while (pump_one_frame(true) || pump_one_frame(false)) {
  }
  pump_signals();
  if (credit_due()) primary_->pulse();
  for (const auto& lane : lanes_) lane->flush();
}

void Link::pump_signals() {
  while (Frame* frame = signals_.first()) {
    if (!primary_->rail().ready(frame->header.length)) return;
    primary_->push(*signals_.pop_front());
  }
}

Lane* Link::lane_for(const Send& send, size_t length) {
  if (send.size <= kSmallMessage || primary_->traits().lossless) {
    return primary_->rail().ready(length) ? primary_ : nullptr;
  }
  Lane* best = nullptr;
  for (const auto& lane : lanes_) {
    if (!lane->alive() || lane->traits().lossless || !lane->rail().ready(length)) continue;
    if (best == nullptr || lane->in_flight() < best->in_flight()) best = lane.get();
  }
  return best;
}

bool Link::pump_one_frame(bool fair) {
  size_t limit = primary_->traits().max_payload;
  Send* send = outbox_.next(limit, fair);
  if (send == nullptr) return false;
  bool lossless = primary_->traits().lossless;
  bool paced = !lossless && urgency::outranks(send->priority);
  if (paced) {
    if (!pacer_.admits()) {
      held_by_pacer_ = true;
      return false;
    }
    limit = std::min(limit, std::max(pacer_.frame_limit(), send->size <= kSmallMessage ? kSmallMessage : 0));
    if (outbox_.next(limit, fair) != send) return true;
  }
  Lane* lane = lane_for(*send, Outbox::next_length(*send, limit));
  if (lane == nullptr) return false;

  bool copied = send->size <= kSmallMessage;
  Outbox::Piece piece = outbox_.cut(*send, limit);
  if (lossless) {
    lane->push(piece.header, piece.payload, piece.target);
  } else {
    if (paced || !copied) piece.header.flags |= kAckNow;
    Frame& frame = copied ? site_.copied_frame(piece.header, piece.payload) : site_.lent_frame(piece.header, *send);
    frame.target = piece.target;
    frame.paced = paced;
    if (paced) pacer_.on_sent(&frame, frame.header.length);
    lane->push(frame);
  }
  if (lossless || copied) outbox_.settle(*send, piece.header.length);
  return true;
}

void Link::on_acknowledged(const Frame& frame) {
  if (frame.paced) pacer_.on_acknowledged(&frame, frame.header.length);
  if (frame.owner != nullptr) outbox_.settle(*frame.owner, frame.header.length);
  if (std::exchange(held_by_pacer_, false)) stir();
}

void Link::on_landed(const Header& header, Receive* receive) {
  carries_bulk_ |= header.total > kSmallMessage;
  inbox_.on_landed(header, receive);
  if (credit_due()) stir();
}

void Link::on_frame(const Header& header, const std::byte* payload, Buffer& holder) {
  if (header.kind != Kind::kData) return on_signal(header, payload);
  carries_bulk_ |= header.total > kSmallMessage;
  inbox_.on_data(header, payload, holder);
  if (credit_due()) stir();
}

void Link::on_signal(const Header& header, const std::byte* payload) {
  switch (header.kind) {
    case Kind::kAsk: return inbox_.on_ask(header);
    case Kind::kGrant: {
      Window window;
      if (header.length == sizeof window) std::memcpy(&window, payload, sizeof window);
      outbox_.on_grant(header, window);
      if (outbox_.queued()) stir();
      return;
    }
    case Kind::kRevoke: return outbox_.on_revoke(header);
    case Kind::kNotice:
      return site_.notices.push_back({shared_from_this(), header.to, {payload, payload + header.length}});
    case Kind::kProbe:
      // The answer must not overtake what the mailbox sent before it closed. The probe will come again.
      if (!site_.is_open(header.to) && !failing_over()) {
        signal({.kind = Kind::kClosed, .from = header.to}, nullptr, true);
      }
      return;
    case Kind::kClosed: {
      Error error(Fault::kPeerLost, text("{} has closed its end", describe()));
      inbox_.fail_waiting(error, header.from);
      return outbox_.fail_waiting(error, header.from);
    }
    case Kind::kFence: return on_fence(header.offset, static_cast<uint32_t>(header.total));
    case Kind::kGoodbye: peer_leaving_ = true; return;
    case Kind::kData:
    case Kind::kPulse: return;
  }
}

}  // namespace sennit::net
