// How a link gains, watches and loses its rails, and how it ends.
#include <algorithm>

#include "base/log.h"
#include "net/link/link.h"

namespace sennit::net {
namespace {

constexpr auto kProbePeriod = std::chrono::milliseconds(500);
// A rail that has missed this many heartbeats, while the peer is heard on another, is given up.
constexpr int kMissedHeartbeats = 4;
// Frames are acknowledged by the peer's next tick. One that waits this long starts an alert, during which both ends
// speak on every rail at every tick. A rail that then misses this much is given up.
constexpr auto kStallBeforeAlert = std::chrono::milliseconds(250);
constexpr auto kMissedInAlert = std::chrono::milliseconds(750);
// After this much silence on all rails, other routes are dialled.
constexpr auto kSilenceBeforeRescue = std::chrono::milliseconds(450);

}  // namespace

std::string Link::describe() const {
  if (theirs_.name.empty()) return "the peer";
  return text("{} over {}", theirs_.name, route_);
}

Lane* Link::lane_of(uint64_t epoch) const {
  auto found = std::ranges::find_if(lanes_, [&](const auto& lane) { return lane->epoch() == epoch; });
  return found != lanes_.end() ? found->get() : nullptr;
}

bool Link::accepts(uint64_t epoch) const { return !failure_ && lane_of(epoch) == nullptr && !fenced_.contains(epoch); }

void Link::adopt(std::unique_ptr<Rail> rail, uint64_t epoch, const Card& peer, const Terms& theirs,
                 Duration round_trip) {
  if (!accepts(epoch)) return;
  peer_ = peer;
  theirs_ = theirs;
  outbox_.set_credit(theirs.credit);
  pacer_.on_idle_round_trip(round_trip);
  bool wants_ports = !rail->traits().lossless || insists_on_ports_ || carries_direct_;
  adopt(std::move(rail), epoch);
  if (wants_ports && maker_ != nullptr) maker_->on_wanted();
}

void Link::adopt(std::unique_ptr<Rail> rail, uint64_t epoch) {
  if (!accepts(epoch)) return;
  Lane& lane = *lanes_.emplace_back(std::make_unique<Lane>(*this, site_, std::move(rail), epoch));
  if (takes_turns_ && !lane.traits().lossless) lane.take_turns(*site_.turnstile);
  if (sharing::Turn* turn = lane.turn()) turn->on_idle_round_trip(pacer_.idle_round_trip());
  if (lane.traits().one_sided()) {
    awaits_ports_ = false;
    no_ports_reason_.clear();
    outbox_.resume();
  }
  silence_ = {};
  stalled_ = false;
  silence_reason_.clear();
  log(LogLevel::kDebug, "connected to {} over {}", theirs_.name, lane.rail().describe());
  lane.rail().start(lane);
  choose_primary();
  stir();
}

// Within a host, RDMA is only for what memory copies cannot reach. Elsewhere it comes before streams.
void Link::choose_primary() {
  auto rank_of = [&](const Lane* lane) {
    if (lane == nullptr || !lane->alive()) return 0;
    if (lane->traits().lossless) return insists_on_ports_ ? 1 : 3;
    return lane->traits().one_sided() ? 2 : 1;
  };
  Lane* best = rank_of(primary_) > 0 ? primary_ : nullptr;
  for (const auto& lane : lanes_) {
    if (rank_of(lane.get()) > rank_of(best)) best = lane.get();
  }
  if (rank_of(primary_) == 0 || best == primary_) return make_primary(best);
  successor_ = best;
  primary_->pulse(Kind::kPulse, kAckNow);
}

void Link::make_primary(Lane* lane) {
  primary_ = lane;
  successor_ = nullptr;
  if (lane == nullptr) return;
  route_ = lane->rail().describe();
  outbox_.set_one_sided(lane->traits().one_sided());
  was_led_by_ports_ |= lane->traits().one_sided();
  for (const auto& other : lanes_) other->rail().stand_by(lane->traits().one_sided());
}

bool Link::has_living_rail(uint64_t epoch) const {
  Lane* lane = lane_of(epoch);
  return lane != nullptr && lane->alive();
}

bool Link::has_proven_rail(uint64_t epoch) const {
  Lane* lane = lane_of(epoch);
  return lane != nullptr && lane->vitals().proven();
}

bool Link::has_stream() const {
  return std::ranges::any_of(lanes_, [](const auto& lane) { return lane->alive() && !lane->traits().one_sided(); });
}

void Link::retire(uint64_t epoch) {
  if (Lane* lane = lane_of(epoch)) retire(*lane);
}

void Link::on_broken(Lane& lane, const std::string& reason, bool retired) {
  if (!lane.alive()) return;
  if (!retired) lane.rail().abandon();
  lane.close();
  if (retired) lane.vitals().vouch();
  if (!retired && !peer_leaving_) ++lane.traffic().losses;
  pacer_.stop_timing();
  choose_primary();
  // A queue pair's end goes unnoticed, so the last stream's stands for all.
  if (peer_leaving_ && !has_stream() && !retired) return fail(Fault::kPeerLost, "it has shut down");
  if (lane.traits().lossless) return fail(Fault::kPeerLost, reason);
  if (lane.traits().one_sided() && !retired && !peer_leaving_) {
    log(LogLevel::kWarn, "lost the rail to {} over {}: {}; carrying on {}", theirs_.name, lane.rail().describe(),
        reason, ports() != 0 ? "with the others" : "without RDMA until a rail is back");
  } else if (!peer_leaving_) {
    log(LogLevel::kDebug, "a rail to {} ended: {}", describe(), reason);
  }
  silence_reason_ = reason;
  // Fences that were lost with it cannot wait for its own fence: the peer's might be waiting for them.
  List<Frame>& frames = lane.unacknowledged();
  for (Frame* frame = frames.first(); frame != nullptr; frame = frames.after(*frame)) {
    if (frame->header.kind == Kind::kFence) signal(frame->header, nullptr, true);
  }
  fence(lane.epoch(), lane.received(), retired);
}

void Link::fence(uint64_t epoch, uint32_t received, bool retired) {
  if (!fenced_.try_emplace(epoch, false).second) return;
  signal({.kind = Kind::kFence, .flags = retired ? kRetired : uint8_t{0}, .offset = epoch, .total = received}, nullptr,
         true);
}

void Link::on_fence(const Header& header) {
  uint64_t epoch = header.offset;
  Lane* lane = lane_of(epoch);
  if (lane != nullptr) on_broken(*lane, "the peer gave it up", header.has(kRetired));
  // A rail whose handshake never ended here carried nothing, and must not begin to.
  if (lane == nullptr && !fenced_.contains(epoch)) maker_->drop_unfinished_rails();
  fence(epoch, 0, true);
  fenced_[epoch] = true;
  if (lane == nullptr || failure_) return;
  lane->acknowledge(static_cast<uint32_t>(header.total));
  while (Frame* frame = lane->take_last_unacknowledged())
    (frame->needs_ports ? stranded_ : signals_).push_front(*frame);
  stir();
}

bool Link::failing_over() const {
  return std::ranges::any_of(fenced_, [](const auto& entry) { return !entry.second; });
}

void Link::fail(Fault fault, const std::string& reason) {
  if (failure_) return;
  std::string whole = theirs_.name.empty() ? reason : text("lost {}: {}", describe(), reason);
  // The peer may have given up first, for a cause that this end knows too.
  std::string complaint = fault == Fault::kPeerLost && maker_ != nullptr ? maker_->complaint() : "";
  failure_.emplace(fault, complaint.empty() ? whole : text("{}; {}", whole, complaint));
  primary_ = successor_ = nullptr;
  if (maker_ != nullptr) maker_->drop_unfinished_rails();
  for (const auto& lane : lanes_) lane->close();
  inbox_.fail_waiting(*failure_);
  outbox_.fail_waiting(*failure_);
  while (Frame* frame = signals_.first()) site_.recycle(*frame);
  while (Frame* frame = stranded_.first()) site_.recycle(*frame);
}

void Link::tick(Duration elapsed) {
  // A closed rail may be in the middle of a call when it closes, so it is destroyed only here.
  std::erase_if(lanes_, [&](const auto& lane) { return !lane->alive() && (failure_ || fenced_[lane->epoch()]); });
  if (failure_) return;
  if (peer_leaving_ && connected() && !has_stream()) return fail(Fault::kPeerLost, "it has shut down");
  watch_lanes(elapsed);
  watch_stranded(elapsed);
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
  bool all_were_silent = silent();
  silence_ = connected() || needs_rail() ? silence_ + elapsed : Duration();
  bool stalled = false;
  for (const auto& lane : lanes_) {
    if (!lane->alive()) continue;
    lane->tick(elapsed, theirs_.heartbeat);
    silence_ = std::min(silence_, lane->vitals().silence());
    stalled |= lane->vitals().stall() >= kStallBeforeAlert;
  }
  stalled_ = stalled && silence_ >= kSilenceBeforeRescue;
  bool alert = stalled || since_alert_ < kStallBeforeAlert;
  since_alert_ += elapsed;
  for (const auto& lane : lanes_) {
    if (!lane->alive()) continue;
    Vitals& vitals = lane->vitals();
    if (all_were_silent && silence_ == Duration()) vitals.forgive_silence();
    if (alert) lane->pulse(Kind::kPulse, stalled ? kAlert : 0);
    alert ? vitals.miss(silence_ == Duration() ? elapsed : Duration()) : vitals.forgive_misses();
    if (lane->traits().lossless) continue;
    if (vitals.missed() < kMissedInAlert && vitals.silence() - silence_ <= kMissedHeartbeats * mine_.heartbeat)
      continue;
    if (!lane->traits().one_sided()) {
      log(LogLevel::kWarn, "{} is silent on {}; carrying on without that stream", theirs_.name,
          lane->rail().describe());
    }
    on_broken(*lane, "it went silent");
  }
}

// A living peer may have closed the mailbox that a transfer waits for, and would never say so unasked.
void Link::probe() {
  since_probe_ = {};
  if (!connected() || !signals_.empty() || silent()) return;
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
  return matters(signals_) || matters(stranded_) ||
         std::ranges::any_of(lanes_, [&](const auto& lane) { return matters(lane->unacknowledged()); });
}

bool Link::worth_lingering() const { return !failure_ && !peer_leaving_ && !silent() && undelivered(); }

void Link::request_acknowledgements() {
  for (const auto& lane : lanes_) {
    if (!lane->unacknowledged().empty()) lane->pulse(Kind::kPulse, kAckNow);
  }
}

void Link::say_goodbye() {
  for (const auto& lane : lanes_) lane->pulse(Kind::kGoodbye);
  // A closed queue pair repeats no lost acknowledgement, so fences take the final counts over the stream.
  for (const auto& lane : lanes_) {
    if (lane->traits().one_sided() && has_stream()) retire(*lane);
  }
  stir();
}

}  // namespace sennit::net
