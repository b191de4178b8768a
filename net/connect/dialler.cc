#include "net/connect/dialler.h"

#include <algorithm>

#include "base/log.h"

namespace sennit::net {
namespace {

using Outcome = Attempt::Outcome;
using std::chrono::milliseconds;

// How long a route has to itself before the next is tried beside it.
constexpr auto kHeadStart = milliseconds(250);
constexpr auto kFirstPause = milliseconds(50);
constexpr int kMostDoublings = 4;
// A card is handed out only once its ports listen, so a refusal everywhere is not a matter of waiting.
constexpr int kRoundsOfRefusal = 4;

}  // namespace

bool Dialler::greeting() const {
  return std::ranges::any_of(candidates_, [](const Candidate& c) { return c.attempt && c.attempt->greeted(); });
}

bool Dialler::awaits_only_rail() const {
  return !link_->connected() && std::ranges::any_of(attempts_, [](const Attempt& a) { return a.greeted(); });
}

void Dialler::advance(Time now) {
  while (link_->needs_rail() && now >= next_due_ && !greeting()) {
    if (next_ == candidates_.size()) {
      if (!begin_round(now)) return;
      continue;
    }
    Candidate& candidate = candidates_[next_++];
    if (candidate.attempt != nullptr || candidate.last == Outcome::kImpossible) continue;
    // A slow answer is no reason to settle for TCP within a host.
    next_due_ = candidate.route.shared_memory ? Time::max() : now + kHeadStart;
    Attempt& attempt = attempts_.emplace_back(home_, *link_, candidate.route, static_cast<Observer&>(*this));
    candidate.attempt = &attempt;
    attempt.start();
  }
}

bool Dialler::begin_round(Time now) {
  next_ = 0;
  if (!candidates_.empty()) {
    next_due_ = now + kFirstPause * (1 << std::min(rounds_++, kMostDoublings));
    return true;
  }
  for (Route& route : first_routes(home_.settings, home_.host, home_.card, link_->peer())) {
    candidates_.push_back({std::move(route), nullptr, Outcome::kPending, ""});
  }
  rounds_ = 0;
  link_->explain_silence(troubles());
  if (!candidates_.empty()) return true;
  link_->fail(Fault::kPeerLost,
              home_.card.port == 0 || link_->peer().port == 0
                  ? "cannot connect: SENNIT_TRANSPORT=shm on one side, and the other cannot share its memory"
                  : "cannot connect: the two hosts have no addresses that could reach each other; see "
                    "NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY");
  return false;
}

void Dialler::tick(Time now, Duration elapsed) {
  for (Attempt& attempt : attempts_) attempt.tick(now);
  for (std::vector<Stream>* streams : {&streams_, &rescues_}) {
    for (Stream& stream : *streams) {
      if (stream.attempt != nullptr && !stream.attempt->pending()) stream.attempt = nullptr;  // it was abandoned
      if (link_->has_proven_rail(stream.epoch)) stream.backoff.on_proven();
    }
  }
  // An attempt ends inside its own handler, so it is destroyed only here.
  std::erase_if(attempts_, [](const Attempt& attempt) { return !attempt.pending(); });
  std::erase_if(answered_, [&](const Stream& stream) { return !link_->has_living_rail(stream.epoch); });
  advance(now);
  broker_.tick(now, elapsed);
  if (!link_->connected() || link_->peer_leaving()) return;
  if (!streams_.empty()) widen(now);
  if (link_->stalled()) rescue(now);
}

// Beside verbs rails, the first stream alone is kept up.
void Dialler::widen(Time now) {
  bool wide = link_->carries_bulk() && link_->ports() == 0 && !broker_.making_rails();
  if (wide && !std::exchange(widened_, true)) {
    for (Route& route : further_routes(home_.settings, home_.host, link_->peer(), streams_.front().route)) {
      streams_.push_back({.route = std::move(route)});
    }
  }
  for (Stream& stream : std::span(streams_).first(wide ? streams_.size() : 1)) dial(stream, now);
}

// Any route may do now, however slow. If the peer is merely stopped, the cost is one more stream for each.
void Dialler::rescue(Time now) {
  if (link_->has_stream() && link_->peer().machine_id == home_.card.machine_id) return;
  if (rescues_.empty()) {
    for (Route& route : first_routes(home_.settings, home_.host, home_.card, link_->peer())) {
      if (!route.shared_memory) rescues_.push_back({.route = std::move(route)});
    }
  }
  for (Stream& stream : rescues_) {
    if (!has_stream_to(stream.route.remote)) dial(stream, now);
  }
}

bool Dialler::has_stream_to(const IpAddress& remote) const {
  auto leads_there = [&](const Stream& stream) {
    return stream.route.remote.same_address(remote) && link_->has_living_rail(stream.epoch);
  };
  return std::ranges::any_of(streams_, leads_there) || std::ranges::any_of(answered_, leads_there);
}

void Dialler::dial(Stream& stream, Time now) {
  if (stream.attempt != nullptr || !stream.backoff.due(now) || link_->has_living_rail(stream.epoch)) return;
  stream.backoff.on_dial(now);
  Attempt& attempt = attempts_.emplace_back(home_, *link_, stream.route, static_cast<Observer&>(*this));
  stream.attempt = &attempt;
  attempt.start();
}

void Dialler::on_stream_ended(const Attempt& attempt) {
  bool adopted = attempt.outcome() == Outcome::kAdopted;
  if (adopted) {
    end_search();  // the last rail may have broken meanwhile
  } else if (!link_->failure()) {
    log(LogLevel::kDebug, "no further stream to {} by {}", link_->describe(), attempt.trouble());
  }
  // Queue pairs do not break when their peer dies.
  if (attempt.outcome() == Outcome::kRefused && link_->stalled() && !link_->has_stream() && known_address_ &&
      known_address_->same_address(attempt.route().remote)) {
    link_->fail(Fault::kPeerLost, "its process has ended");
  }
  for (std::vector<Stream>* streams : {&streams_, &rescues_}) {
    auto stream = std::ranges::find(*streams, &attempt, &Stream::attempt);
    if (stream == streams->end()) continue;
    stream->attempt = nullptr;
    stream->epoch = attempt.epoch();
    adopted ? stream->backoff.on_connected() : stream->backoff.on_failed();
  }
}

void Dialler::abandon_others(const Attempt* kept) {
  for (Attempt& attempt : attempts_) {
    if (&attempt != kept) attempt.abandon();
  }
  for (Candidate& candidate : candidates_) {
    if (candidate.attempt != kept) candidate.attempt = nullptr;
  }
}

void Dialler::on_answered(const std::optional<IpAddress>& from, uint64_t epoch) {
  if (from) answered_.push_back({.route = {false, *from, std::nullopt, ""}, .epoch = epoch});
  if (!known_address_) known_address_ = from;
  if (!link_->connected()) streams_.clear();  // the peer makes the first rail, and so the further ones
  if (candidates_.empty()) return;
  // A greeting that is already out may have been welcomed, so that attempt runs on.
  for (Attempt& attempt : attempts_) {
    if (!attempt.greeted()) attempt.abandon();
  }
  end_search();
}

void Dialler::end_search() {
  candidates_.clear();
  next_ = 0;
  next_due_ = {};
}

void Dialler::on_reached(Attempt& attempt) {
  if (!candidates_.empty()) abandon_others(&attempt);
}

void Dialler::on_ended(Attempt& attempt) {
  auto candidate = std::ranges::find(candidates_, &attempt, &Candidate::attempt);
  if (candidate == candidates_.end()) return on_stream_ended(attempt);
  next_due_ = {};
  if (attempt.outcome() == Outcome::kAdopted) {
    if (!attempt.route().shared_memory) known_address_ = attempt.route().remote;
    streams_ = {{.route = attempt.route(), .epoch = attempt.epoch()}};
    streams_.front().backoff.on_connected();
    widened_ = false;
    return end_search();
  }
  *candidate = {attempt.route(), nullptr, attempt.outcome(), attempt.trouble()};
  judge(*candidate);
  // Crossed dials end like this too, and then the peer's stream is on its way.
  if (attempt.route().shared_memory && attempt.outcome() == Outcome::kUnanswered) next_ = candidates_.size();
  link_->stir();
}

void Dialler::judge(const Candidate& candidate) {
  link_->explain_silence(troubles());
  bool refused = candidate.last == Outcome::kRefused;
  bool hopeless = std::ranges::all_of(
      candidates_, [](const Candidate& c) { return c.last == Outcome::kRefused || c.last == Outcome::kImpossible; });
  if (std::ranges::all_of(candidates_, [](const Candidate& c) { return c.last == Outcome::kImpossible; })) {
    return link_->fail(Fault::kSystem, text("cannot connect by {}", candidates_.front().trouble));
  }
  if (known_address_ && (hopeless || (refused && known_address_->same_address(candidate.route.remote)))) {
    return link_->fail(Fault::kPeerLost, "its process has ended");
  }
  if (hopeless && rounds_ >= kRoundsOfRefusal) {
    return link_->fail(Fault::kPeerLost, text("cannot connect: {}", troubles()));
  }
  if (candidate.route.shared_memory && candidate.last == Outcome::kImpossible) {
    static std::once_flag once;
    std::call_once(once, [&] { log(LogLevel::kWarn, "using TCP within this host: {}", candidate.trouble); });
  }
}

std::string Dialler::troubles() const {
  std::string all;
  for (const Candidate& candidate : candidates_) {
    all +=
        candidate.trouble.empty() ? text("{}: no answer", describe(candidate.route, link_->peer())) : candidate.trouble;
    all += "; ";
  }
  return all +
         "its process may have ended, or a firewall blocks the port (open a range and name it in SENNIT_PORT_RANGE)";
}

}  // namespace sennit::net
