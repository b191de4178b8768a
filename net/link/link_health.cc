// How a link gains, watches and loses its rails, and how it ends.
#include <algorithm>

#include "base/log.h"
#include "net/link/link.h"

namespace sennit::net {
namespace {

constexpr auto kProbePeriod = std::chrono::milliseconds(500);
// A rail that has missed this many heartbeats, while the peer is heard on another, is given up.
constexpr int kMissedHeartbeats = 4;

}  // namespace

std::string Link::describe() const {
  if (theirs_.name.empty()) return "the peer";
  return text("{} over {}", theirs_.name, route_);
}

void Link::adopt(std::unique_ptr<Rail> rail, uint64_t epoch, const Card& peer, const Terms& theirs,
                 Duration round_trip) {
  bool known = std::ranges::any_of(lanes_, [&](const auto& lane) { return lane->epoch() == epoch; });
  if (failure_ || known || fenced_.contains(epoch)) return;
  peer_ = peer;
  theirs_ = theirs;
  outbox_.set_credit(theirs.credit);
  pacer_.on_idle_round_trip(round_trip);
  Lane& lane = *lanes_.emplace_back(std::make_unique<Lane>(*this, site_, std::move(rail), epoch));
  if (primary_ == nullptr) {
    primary_ = &lane;
    route_ = lane.rail().describe();
  }
  silence_ = {};
  silence_reason_.clear();
  log(LogLevel::kDebug, "connected to {} over {}", theirs_.name, lane.rail().describe());
  lane.rail().start(lane);
  stir();
}

bool Link::has_living_rail(uint64_t epoch) const {
  return std::ranges::any_of(lanes_, [&](const auto& lane) { return lane->epoch() == epoch && lane->alive(); });
}

void Link::on_broken(Lane& lane, const std::string& reason) {
  if (!lane.alive()) return;
  lane.close();
  pacer_.stop_timing();
  auto living = std::ranges::find_if(lanes_, [](const auto& other) { return other->alive(); });
  primary_ = living != lanes_.end() ? living->get() : nullptr;
  if (peer_leaving_ && primary_ == nullptr) return fail(Fault::kPeerLost, "it has shut down");
  if (lane.traits().lossless) return fail(Fault::kPeerLost, reason);
  if (!peer_leaving_) log(LogLevel::kDebug, "a stream to {} broke: {}", describe(), reason);
  silence_reason_ = reason;
  // Fences that were lost with it cannot wait for its own fence: the peer's might be waiting for them.
  List<Frame>& frames = lane.unacknowledged();
  for (Frame* frame = frames.first(); frame != nullptr; frame = frames.after(*frame)) {
    if (frame->header.kind == Kind::kFence) signal(frame->header, nullptr, true);
  }
  fence(lane.epoch(), lane.received());
}

void Link::fence(uint64_t epoch, uint32_t received) {
  if (fenced_.try_emplace(epoch, false).second) {
    signal({.kind = Kind::kFence, .offset = epoch, .total = received}, nullptr, true);
  }
}

void Link::on_fence(uint64_t epoch, uint32_t received) {
  auto found = std::ranges::find_if(lanes_, [&](const auto& lane) { return lane->epoch() == epoch; });
  Lane* lane = found != lanes_.end() ? found->get() : nullptr;
  if (lane != nullptr) on_broken(*lane, "the peer gave it up");
  // A rail whose handshake never ended here carried nothing.
  fence(epoch, 0);
  fenced_[epoch] = true;
  if (lane == nullptr || failure_) return;
  lane->acknowledge(received);
  while (Frame* frame = lane->take_last_unacknowledged()) signals_.push_front(*frame);
  stir();
}

bool Link::failing_over() const {
  return std::ranges::any_of(fenced_, [](const auto& entry) { return !entry.second; });
}

void Link::fail(Fault fault, const std::string& reason) {
  if (failure_) return;
  failure_.emplace(fault, theirs_.name.empty() ? reason : text("lost {}: {}", describe(), reason));
  primary_ = nullptr;
  for (const auto& lane : lanes_) lane->close();
  inbox_.fail_waiting(*failure_);
  outbox_.fail_waiting(*failure_);
  while (Frame* frame = signals_.first()) site_.recycle(*frame);
}

void Link::tick(Duration elapsed) {
  // A closed rail may be in the middle of a call when it closes, so it is destroyed only here.
  std::erase_if(lanes_, [&](const auto& lane) { return !lane->alive() && (failure_ || fenced_[lane->epoch()]); });
  if (failure_) return;
  watch_lanes(elapsed);
  // A silent peer that nobody waits for may be stopped in a debugger, and does no harm.
  if (silence_ >= silence_limit_ && (awaited() || needs_rail())) {
    std::string limit = text("{:g} s (SENNIT_TIMEOUT)", to_seconds(silence_limit_));
    return fail(Fault::kPeerLost,
                connected() ? text("no heartbeat for {}; its process is stopped, or its host or link is down", limit)
                            : text("no connection within {}: {}", limit, silence_reason_));
  }
  since_probe_ += elapsed;
  if (since_probe_ >= kProbePeriod) probe();
  stir();
}

void Link::watch_lanes(Duration elapsed) {
  // Silence that all lanes shared, while the peer was stopped or the network was down, counts against none of them.
  bool all_were_silent = silence_ > 2 * mine_.heartbeat;
  silence_ = connected() || needs_rail() ? silence_ + elapsed : Duration();
  Lane* quietest = nullptr;
  Duration longest{};
  for (const auto& lane : lanes_) {
    if (!lane->alive()) continue;
    Duration silence = lane->tick(elapsed, theirs_.heartbeat);
    silence_ = std::min(silence_, silence);
    if (silence >= longest) std::tie(quietest, longest) = std::pair(lane.get(), silence);
  }
  if (all_were_silent && silence_ == Duration()) {
    for (const auto& lane : lanes_) lane->forgive_silence();
  } else if (quietest != nullptr && longest - silence_ > kMissedHeartbeats * mine_.heartbeat) {
    log(LogLevel::kWarn, "{} is silent on {}; carrying on without that stream", theirs_.name,
        quietest->rail().describe());
    on_broken(*quietest, "it went silent");
  }
}

// A living peer may have closed the mailbox that a transfer waits for, and would never say so unasked.
void Link::probe() {
  since_probe_ = {};
  if (!connected() || !signals_.empty() || silence_ > 2 * mine_.heartbeat) return;
  std::vector<uint32_t> mailboxes;
  inbox_.awaited_mailboxes(mailboxes);
  outbox_.awaited_mailboxes(mailboxes);
  std::ranges::sort(mailboxes);
  mailboxes.erase(std::unique(mailboxes.begin(), mailboxes.end()), mailboxes.end());
  for (uint32_t mailbox : mailboxes) signal({.kind = Kind::kProbe, .to = mailbox}, nullptr, true);
}

bool Link::holds_message_for(uint32_t mailbox) const {
  return std::ranges::any_of(unmatched(), [&](const Header& header) {
    return header.kind == Kind::kData && (mailbox == 0 || header.to == mailbox);
  });
}

bool Link::undelivered() const {
  auto matters = [](const List<Frame>& frames) {
    for (Frame* frame = frames.first(); frame != nullptr; frame = frames.after(*frame)) {
      if (frame->header.kind == Kind::kData || frame->header.kind == Kind::kNotice) return true;
    }
    return false;
  };
  return matters(signals_) ||
         std::ranges::any_of(lanes_, [&](const auto& lane) { return matters(lane->unacknowledged()); });
}

bool Link::worth_lingering() const {
  return !failure_ && !peer_leaving_ && silence_ <= 2 * mine_.heartbeat && undelivered();
}

void Link::request_acknowledgements() {
  for (const auto& lane : lanes_) {
    if (!lane->unacknowledged().empty()) lane->pulse(Kind::kPulse, kAckNow);
  }
}

void Link::say_goodbye() {
  for (const auto& lane : lanes_) lane->pulse(Kind::kGoodbye);
  stir();
}

}  // namespace sennit::net
