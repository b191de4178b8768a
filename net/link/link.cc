// A link's traffic. link_health.cc has the life and death of its rails, and link_memory.cc what they may touch.
#include "net/link/link.h"

#include <algorithm>
#include <cstring>

#include "net/sharing/turnstile.h"

namespace sennit::net {
namespace {

// NCCL posts whole slots whatever the message. While messages are this small, granting each slot would double the
// packets of a stream.
constexpr uint64_t kSmallEnoughForCredit = uint64_t{128} << 10;

Window window_in(const Header& grant, const std::byte* payload) {
  Window window;
  if (grant.length == 0) return window;
  // The payload may lie in shared memory, so it is checked after it is copied.
  std::array<uint8_t, sizeof window> bytes{};
  std::memcpy(bytes.data(), payload, std::min<size_t>(grant.length, bytes.size()));
  if (grant.length != bytes.size() || bytes[offsetof(Window, on_gpu)] > 1) fail_protocol("a malformed window");
  return std::bit_cast<Window>(bytes);
}

}  // namespace

Link::Link(Site& site, Card peer, Terms mine, Duration silence_limit)
    : site_(site),
      peer_(std::move(peer)),
      mine_(std::move(mine)),
      inbox_(site, *this, mine_.credit),
      outbox_(site, *this),
      takes_turns_(site.turnstile != nullptr && site.turnstile->serves(peer_.machine_id)),
      silence_limit_(silence_limit) {}

Link::~Link() {
  while (Frame* frame = signals_.first()) site_.recycle(*frame);
  while (Frame* frame = stranded_.first()) site_.recycle(*frame);
}

void Link::post(Send& send) {
  site_.completions.begin(send, *this);
  if (failure_) return site_.completions.fail(send, {*failure_, {}});
  urgency::note(send.priority);
  if (takes_turns_) engage(send.size);
  send.direct |= send.on_gpu();
  if (skip_queue(send)) return site_.completions.finish(send);
  carries_bulk_ |= send.size > kSmallMessage;
  if (send.direct) note_direct();
  outbox_.post(send);
  stir();
}

bool Link::skip_queue(Send& send) {
  if (primary_ == nullptr || awaits_ports_ || !outbox_.can_skip_queue(send)) return false;
  bool lossless = primary_->traits().lossless;
  bool may = lossless || (primary_->traits().one_sided() && signals_.empty() && !urgency::outranks(send.priority));
  if (!may || !primary_takes(send.size)) return false;
  if (sharing::Turn* turn = primary_->turn(); turn != nullptr && !turn->uncontested()) return false;
  Header header = outbox_.take_whole(send);
  if (lossless) {
    primary_->push(header, send.data);
  } else {
    primary_->push(site_.copied_frame(header, send.data));
    stir();
  }
  return true;
}

void Link::post(Receive& receive) {
  site_.completions.begin(receive, *this);
  if (takes_turns_) {
    // Only NCCL's slots have a likely size, and it posts them as soon as a collective is queued.
    receives_stand_ |= receive.likely_size != UINT64_MAX;
    if (!receives_stand_) engage(0);
  }
  receive.direct |= receive.on_gpu();
  if (receive.direct) note_direct();
  try {
    // What arrived before a failure is still good: a peer may finish its part and go.
    inbox_.post(receive);
  } catch (const Error& error) {
    fail(error.fault(), error.what());  // as if the message had come now
  }
  if (failure_) return inbox_.fail_waiting(*failure_);
  if (primary_ == nullptr || credit_due()) stir();
}

void Link::engage(uint64_t bytes) {
  site_.turnstile->on_posted(bytes);
  if (!ListNode<ByEngagement>::linked()) site_.engaged.push_back(*this);
}

void Link::note_direct() {
  if (!std::exchange(carries_direct_, true) && maker_ != nullptr && connected()) maker_->on_wanted();
}

void Link::talk(std::span<const std::byte> talk) {
  signal({.kind = Kind::kRailTalk, .length = static_cast<uint32_t>(talk.size())}, talk.data(), true);
}

void Link::notify(uint32_t mailbox, std::span<const std::byte> notice) {
  signal({.kind = Kind::kNotice, .length = static_cast<uint32_t>(notice.size()), .to = mailbox}, notice.data(), true);
}

void Link::signal(const Header& header, const void* payload, bool prompt) {
  if (failure_) return;
  signals_.push_back(site_.copied_frame(header, payload));
  if (prompt) stir();
}

// A one-sided rail would have to copy more than a small message.
size_t Link::eager_limit() const {
  return primary_->traits().one_sided() ? kSmallMessage : primary_->traits().max_payload;
}

bool Link::expects_large(const Receive& receive) const {
  if (primary_ == nullptr || !primary_->traits().one_sided()) {
    return receive.capacity > kSmallMessage && receive.likely_size > kSmallEnoughForCredit;
  }
  return std::min(receive.capacity, receive.likely_size) >
         (receive.memory != nullptr ? kSmallPinnedMessage : kSmallMessage);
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
  if (successor_ != nullptr) {
    awaits_acknowledgement_ = true;
    if (primary_->unacknowledged().empty()) make_primary(successor_);
  }
  pump_news();
  pump_signals();
  pump_stranded();
  // An urgent frame does not wait for a lowly one whose turn it is, but which cannot go yet.
  while (pump_one_frame(true) || pump_one_frame(false)) {
  }
  pump_signals();
  if (credit_due()) primary_->pulse();
  for (const auto& lane : lanes_) lane->flush();
}

bool Link::has_news() const { return site_.turnstile != nullptr && told_news_ != site_.turnstile->news(); }

// A pulse is not sent again if its rail breaks, but the next news is never far off.
void Link::pump_news() {
  if (!has_news() || !primary_->rail().ready(0)) return;
  told_news_ = site_.turnstile->news();
  Header pulse = site_.turnstile->news_pulse();
  primary_->push(pulse, nullptr);
}

void Link::on_news(const Header& pulse) {
  if (site_.turnstile != nullptr) site_.turnstile->hear(pulse);
  stir();
}

void Link::pump_signals() {
  while (Frame* frame = signals_.first()) {
    if (!primary_takes(frame->header.has(kVoid) ? 0 : frame->header.length)) return;
    primary_->push(*signals_.pop_front());
  }
}

void Link::pump_stranded() {
  while (Frame* frame = stranded_.first()) {
    Lane* lane = frame->needs_ports ? lane_with_ports(*frame->owner, frame->target, frame->header.length, true)
                 : primary_takes(0) ? primary_
                                    : nullptr;
    if (lane == nullptr) return;
    lane->push(*stranded_.pop_front());
  }
}

template <class Fits>
Lane* Link::stripe_among(Fits fits, size_t length, bool again) {
  auto takes = [&](Lane& lane) { return again ? lane.rail().ready(length) : lane.takes_data(length); };
  Lane* only = nullptr;
  int count = 0;
  for (const auto& lane : lanes_) {
    if (!lane->alive() || !fits(*lane)) continue;
    only = lane.get();
    ++count;
  }
  stripes_.clear();
  if (count <= 1) return only != nullptr && takes(*only) ? only : nullptr;
  Time now = Clock::now();
  for (const auto& lane : lanes_) {
    if (lane->alive() && fits(*lane)) stripes_.push_back({lane->in_flight(), lane->speed(now), takes(*lane)});
  }
  std::optional<size_t> chosen = choose_stripe(stripes_, length, outbox_.backlog());
  awaits_acknowledgement_ |= !chosen;
  for (const auto& lane : lanes_) {
    if (chosen && lane->alive() && fits(*lane) && (*chosen)-- == 0) return lane.get();
  }
  return nullptr;
}

Lane* Link::lane_with_ports(const Send& send, const Window& target, size_t length, bool again) {
  auto fits = [&](const Lane& lane) { return lane.alive() && lane.placement(send, target); };
  auto first = std::ranges::find_if(lanes_, [&](const auto& lane) { return fits(*lane); });
  found_no_port_ |= first == lanes_.end();
  if (first == lanes_.end()) return nullptr;
  if (send.size > kSmallMessage) return stripe_among(fits, length, again);
  return stripe_among([&](const Lane& lane) { return &lane == first->get(); }, length, again);
}

Lane* Link::lane_for(const Send& send, size_t length) {
  if (Outbox::needs_ports(send)) return lane_with_ports(send, Outbox::window_of(send), length);
  if (send.size <= kSmallMessage || primary_->traits().lossless) {
    return successor_ == nullptr && primary_->takes_data(length) ? primary_ : nullptr;
  }
  bool one_sided = (successor_ != nullptr ? successor_ : primary_)->traits().one_sided();
  return stripe_among(
      [&](const Lane& lane) { return !lane.traits().lossless && lane.traits().one_sided() == one_sided; }, length);
}

bool Link::pump_one_frame(bool fair) {
  size_t limit = eager_limit();
  Send* send = awaits_ports_ ? nullptr : outbox_.next(limit, fair);
  if (send == nullptr) return false;
  bool needs_ports = Outbox::needs_ports(*send);
  if (needs_ports) require_placeable(*send);
  if (Outbox::granted(*send)) limit = needs_ports ? kMaxPlacedPayload : primary_->traits().max_payload;
  bool paced = (needs_ports || !primary_->traits().lossless) && urgency::outranks(send->priority);
  if (paced) {
    if (!pacer_.admits()) {
      awaits_acknowledgement_ = true;
      return false;
    }
    limit = std::min(limit, std::max(pacer_.frame_limit(), send->size <= kSmallMessage ? kSmallMessage : 0));
    if (outbox_.next(limit, fair) != send) return true;
  }
  Lane* lane = lane_for(*send, Outbox::next_length(*send, limit));
  if (lane != nullptr) {
    if (sharing::Turn* turn = lane->turn(); turn != nullptr && turn->restrained()) {
      // A message that goes against credit cannot be cut, so a large one asks for a grant.
      if (outbox_.next(kSmallMessage, fair) != send) return true;
      if (send->size > kSmallMessage) limit = std::min(limit, turn->frame_limit());
    }
    push(*lane, *send, limit, paced);
  } else if (needs_ports && ports() == 0) {
    outbox_.set_aside(*send);
  } else {
    return false;
  }
  return true;
}

void Link::push(Lane& lane, Send& send, size_t limit, bool paced) {
  bool needs_ports = Outbox::needs_ports(send);
  Outbox::Piece piece = outbox_.cut(send, limit);
  if (lane.traits().lossless) {
    lane.push(piece.header, piece.payload);
    return outbox_.settle(send, piece.header.length);
  }
  bool placed = needs_ports || (Outbox::window_of(send) && outbox_.worth_placing(send));
  bool copied = send.size <= kSmallMessage && !placed && !piece.header.has(kVoid);
  if (paced || !copied) piece.header.flags |= kAckNow;
  Frame& frame = copied ? site_.copied_frame(piece.header, piece.payload) : site_.lent_frame(piece.header, send);
  if (!copied && lane.traits().one_sided() && Outbox::window_of(send)) {
    frame.target = Outbox::window_of(send);
    send.pin(*site_.pinner, send.data, send.size);
  }
  frame.needs_ports = needs_ports;
  frame.gauged = send.size > kSmallMessage && !stripes_.empty();
  frame.paced = paced;
  if (send.throttled) lane.note_pacing();
  if (paced) pacer_.on_sent(&frame, frame.header.length);
  if (sharing::Turn* turn = lane.turn(); turn != nullptr && !turn->uncontested()) {
    frame.ticket = turn->on_sent(&frame, frame.header.length, copied);
    if (frame.ticket) frame.header.flags |= kAckNow;
  }
  lane.push(frame);
  if (copied) outbox_.settle(send, piece.header.length);
}

void Link::on_acknowledged(const Frame& frame) {
  if (frame.paced) pacer_.on_acknowledged(&frame, frame.header.length);
  if (frame.owner != nullptr) outbox_.settle(*frame.owner, frame.header.length);
  if (std::exchange(awaits_acknowledgement_, false)) stir();
}

void Link::on_landed(const Header& header, Receive* receive) {
  carries_bulk_ |= header.total > kSmallMessage;
  inbox_.on_landed(header, receive);
  if (credit_due()) stir();
}

void Link::on_frame(const Header& header, const std::byte* payload, Buffer& holder) {
  if (header.kind != Kind::kData) return on_signal(header, payload);
  if (header.has(kVoid)) return inbox_.on_void(header);
  carries_bulk_ |= header.total > kSmallMessage;
  inbox_.on_data(header, payload, holder);
  if (credit_due()) stir();
}

void Link::on_signal(const Header& header, const std::byte* payload) {
  switch (header.kind) {
    case Kind::kAsk: return inbox_.on_ask(header);
    case Kind::kGrant:
      outbox_.on_grant(header, window_in(header, payload));
      if (outbox_.queued()) stir();
      return;
    case Kind::kRevoke: return outbox_.on_revoke(header);
    case Kind::kWithdraw: return on_withdrawn(header.key());
    case Kind::kRailTalk: return maker_->on_talk({payload, header.length});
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
    case Kind::kFence: return on_fence(header);
    case Kind::kGoodbye: peer_leaving_ = true; return;
    case Kind::kPulse:
      if (header.has(kAlert)) since_alert_ = {};
      if (header.has(kSharing) && header.shape == static_cast<uint32_t>(sharing::Topic::kVerdict)) on_news(header);
      return;
    case Kind::kData: return;
  }
}

}  // namespace sennit::net
