#include "net/link/lane.h"

#include "net/link/link.h"
#include "net/sharing/turnstile.h"

namespace sennit::net {
namespace {

// Frames that the sender holds only as copies are acknowledged in batches of about this weight, or on the next tick.
constexpr uint64_t kAckWeight = uint64_t{512} << 10;
constexpr uint64_t kFrameWeight = uint64_t{4} << 10;

void check_sizes(const Header& header) {
  if (header.kind == Kind::kData) {
    if (header.length > kMaxFramePayload || header.offset > header.total ||
        header.length > header.total - header.offset) {
      fail_protocol("data outside its message");
    }
    if (header.has(kEager) && !header.has(kVoid) && (header.length != header.total || header.has(kPlaced))) {
      fail_protocol("part of an eager message");
    }
  } else if (header.kind < Kind::kData || header.kind > Kind::kGoodbye) {
    fail_protocol("an unknown kind");
  } else if (header.length > kMaxNoticeBytes || header.has(kPlaced | kEager)) {
    fail_protocol("a malformed signal");
  }
}

}  // namespace

Lane::Lane(Link& link, Site& site, std::unique_ptr<Rail> rail, uint64_t epoch)
    : link_(link),
      site_(site),
      rail_(std::move(rail)),
      traits_(rail_->traits()),
      traffic_(site.traffic[rail_->device()]),
      epoch_(epoch) {}

Lane::~Lane() {
  close();
  while (Frame* frame = unacknowledged_.first()) site_.recycle(*frame);
}

void Lane::close() {
  if (alive_) rail_->close();
  alive_ = false;
  landing_ = {};
  for (Frame* frame = unacknowledged_.first(); frame != nullptr; frame = unacknowledged_.after(*frame)) {
    if (frame->ticket) turn_->on_lost(frame->header.length, std::exchange(frame->ticket, {}));
  }
  if (turn_) turn_->unlink();
}

void Lane::take_turns(sharing::Turnstile& turnstile) {
  turn_ = turnstile.new_turn(rail_->device(), [this] { link_.stir(); });
}

void Lane::stamp(Header& header) {
  header.number = header.numbered() ? ++sent_ : 0;
  header.ack = received_;
  header.credit = link_.report_credit();
  owed_ = 0;
  pulse_due_ = false;
  unflushed_ = true;
  vitals_.on_spoke();
  traffic_.sent += header.length;
  if (turn_) turn_->count(header.length);
}

void Lane::push(Header& header, const std::byte* payload) {
  stamp(header);
  if (!header.has(kVoid)) return rail_->push(header, payload);
  Header empty = header;
  empty.length = 0;
  rail_->push(empty, nullptr);
}

void Lane::note_pacing() {
  if (!std::exchange(paced_, true)) rail_->on_paced();
}

void Lane::push(Frame& frame) {
  unacknowledged_.push_back(frame);
  in_flight_ += frame.header.length;
  if (frame.gauged) gauge_.on_sent(Clock::now(), frame.header.length);
  if (frame.paced || frame.ticket.restrained) note_pacing();
  if (std::optional<Placement> place = frame.target ? placement(*frame.owner, frame.target) : std::nullopt) {
    stamp(frame.header);
    Header placed = frame.header;
    placed.flags |= kPlaced;
    place->address += placed.offset;
    rail_->place(placed, frame.payload, *place);
  } else {
    push(frame.header, frame.payload);
  }
  if (traits_.lossless) acknowledge(sent_);
}

std::optional<Placement> Lane::placement(const Send& send, const Window& target) const {
  if (!traits_.one_sided() || !target.opens_to(traits_.peer_port) || send.pinned() == nullptr) return std::nullopt;
  std::optional<Pinned::Keys> keys = send.pinned()->keys_for(traits_.port);
  if (!keys) return std::nullopt;
  return Placement{target.address, target.keys[traits_.peer_port], keys->local};
}

bool Lane::borrows_from(const Send& send) const {
  for (const Frame* frame = unacknowledged_.first(); frame != nullptr; frame = unacknowledged_.after(*frame)) {
    if (frame->owner == &send) return true;
  }
  return false;
}

void Lane::pulse(Kind kind, uint8_t flags) {
  Header header{.kind = kind, .flags = flags};
  if (alive_ && rail_->ready(0)) push(header, nullptr);
}

void Lane::flush() {
  if (turn_ && turn_->request_due() && alive_ && rail_->ready(0)) {
    Header request = turn_->take_request();
    push(request, nullptr);
  }
  if (pulse_due_) pulse();
  if (unflushed_ && alive_) rail_->flush();
  unflushed_ = false;
}

void Lane::acknowledge(uint32_t count) {
  if (static_cast<int32_t>(count - sent_) > 0) fail_protocol("an acknowledgement of what was never sent");
  while (Frame* frame = unacknowledged_.first()) {
    if (static_cast<int32_t>(count - frame->header.number) < 0) break;
    in_flight_ -= frame->header.length;
    vitals_.on_acknowledged();
    if (frame->header.length > kSmallMessage) vitals_.vouch();
    if (frame->gauged) gauge_.on_acknowledged(Clock::now(), frame->header.length);
    if (frame->ticket) turn_->on_acknowledged(frame, frame->header.length, frame->ticket);
    link_.on_acknowledged(*frame);
    site_.recycle(*frame);
  }
}

Frame* Lane::take_last_unacknowledged() {
  Frame* frame = unacknowledged_.last();
  if (frame == nullptr) return nullptr;
  in_flight_ -= frame->header.length;
  frame->gauged = false;
  frame->unlink();
  return frame;
}

void Lane::detach(Receive& receive) {
  if (landing_.receive != &receive) return;
  landing_.bounce = site_.buffers.take(landing_.header.length);
  landing_.receive = nullptr;
}

void Lane::tick(Duration elapsed, Duration heartbeat) {
  vitals_.tick(elapsed, !unacknowledged_.empty());
  pulse_due_ |= owed_ > 0 || vitals_.quiet() >= heartbeat;
}

// A damaged frame, or a lack of memory for one, ends the link and no more.
template <class Action>
void Lane::guarded(Action action) {
  try {
    action();
  } catch (...) {
    Error error = current_error();
    link_.fail(error.fault(), error.what());
  }
}

void Lane::accept_header(const Header& header) {
  check_sizes(header);
  vitals_.on_heard();
  link_.on_freed(header.credit);
  if (traits_.lossless) return;
  if (header.numbered() && header.number != received_ + 1) fail_protocol("out of order");
  acknowledge(header.ack);
}

void Lane::tell_turn(const Header& header) {
  if (header.kind == Kind::kData) {
    turn_->on_data_arrived();
  } else if (header.kind == Kind::kPulse && header.has(kSharing) &&
             header.shape == static_cast<uint32_t>(sharing::Topic::kRequest)) {
    turn_->hear_request(Clock::now(), header);
  }
}

void Lane::count_arrival(const Header& header) {
  traffic_.received += header.length;
  if (traits_.lossless) return;
  if (turn_ && alive_) tell_turn(header);
  if (header.numbered()) {
    ++received_;
    owed_ += header.length + kFrameWeight;
    if (header.length > kSmallMessage) vitals_.vouch();
  }
  if (header.has(kAckNow) || owed_ >= kAckWeight) {
    pulse_due_ = true;
    link_.stir();
  }
}

void Lane::on_frame(const Header& header, const std::byte* payload) {
  guarded([&] {
    accept_header(header);
    count_arrival(header);
    Buffer none;
    link_.on_frame(header, payload, none);
  });
}

void Lane::begin_frame(const Header& header) {
  guarded([&] {
    accept_header(header);
    landing_.header = header;
    landing_.receive = header.kind == Kind::kData ? link_.direct_target(header) : nullptr;
    landing_.direct = landing_.receive != nullptr;
    if (!landing_.direct) landing_.bounce = site_.buffers.take(header.length);
  });
}

std::byte* Lane::landing() {
  vitals_.on_heard();
  return landing_.receive != nullptr ? landing_.receive->data + landing_.header.offset : landing_.bounce.data();
}

void Lane::end_frame() {
  guarded([&] {
    Landing landed = std::exchange(landing_, {});
    count_arrival(landed.header);
    if (landed.direct) {
      link_.on_landed(landed.header, landed.receive);
    } else {
      link_.on_frame(landed.header, landed.bounce.data(), landed.bounce);
    }
  });
}

void Lane::on_room() {
  if (pulse_due_ || link_.has_queued() || (turn_ && turn_->request_due())) link_.stir();
}

void Lane::on_broken(const std::string& reason) {
  guarded([&] { link_.on_broken(*this, reason); });
}

}  // namespace sennit::net
