#include "net/connect/broker.h"

#include <atomic>
#include <bit>

#include "base/log.h"

namespace sennit::net {
namespace {

using Topic = RailTalk::Topic;

// The leader calls once a tick. Each call also makes the peer's NIC report the loss of an earlier one.
constexpr int kMostCalls = 20;

bool all_up(const PortList& ports) { return std::popcount(ports.up) == ports.count; }
int bytes_of(uint8_t mtu) { return 128 << mtu; }

}  // namespace

Broker::Broker(Home& home, Link& link) : home_(home), link_(link), fabric_(home.fabric) {
  link_.set_maker(this);
  if (insisted_on()) link_.insist_on_ports();
  if (fabric_ == nullptr) link_.explain_lack_of_ports(text("this rank has none: {}", home_.why_no_fabric));
}

PortList Broker::my_ports() const {
  PortList ports;
  ports.insists = static_cast<uint8_t>(home_.settings.transport == TransportChoice::kVerbs);
  if (fabric_ == nullptr) return ports;
  ports.version = fabric_->version();
  ports.service = verbs::ServiceClass::of(fabric_->settings());
  ports.count = static_cast<uint8_t>(fabric_->size());
  ports.own = static_cast<uint8_t>(fabric_->own_ports());
  ports.up = fabric_->ports_up();
  for (int port = 0; port < ports.count; ++port) ports.addresses[port] = fabric_->address(port);
  return ports;
}

void Broker::say(RailTalk talk) {
  talk.ports = my_ports();
  told_version_ = talk.ports.version;
  if (fabric_ == nullptr) talk.set_reason(home_.why_no_fabric);
  if (!to_itself() || talk.topic == Topic::kPorts) link_.talk(std::as_bytes(std::span(&talk, 1)));
}

void Broker::on_wanted() {
  if (fabric_ != nullptr && !told_version_) say({});
}

void Broker::on_talk(std::span<const std::byte> bytes) {
  RailTalk talk = RailTalk::from(bytes);
  if (!told_version_) say({});
  hear_ports(talk);
  if (fabric_ == nullptr) return;
  if (talk.topic == Topic::kOffer && !leads()) {
    guarded(talk.epoch, [&] { accept(talk); });
  } else if (talk.topic == Topic::kAcceptance && leads() && unfinished_.contains(talk.epoch)) {
    guarded(talk.epoch, [&] { connect(talk.epoch, talk.rail); });
  } else if (talk.topic == Topic::kNoPath && !had_rail_) {
    do_without(text("{} says: {}", link_.peer_name(), talk.get_reason()), false);
  } else if (talk.topic == Topic::kRefusal) {
    forget(talk.epoch, text("{} says: {}", link_.peer_name(), talk.get_reason()),
           static_cast<Blame>(std::min(talk.blame, static_cast<uint8_t>(Blame::kHost))));
  }
  advance(Clock::now());
}

void Broker::hear_ports(const RailTalk& talk) {
  // After a failover, talk may come out of order.
  if (heard_ && static_cast<int32_t>(talk.ports.version - theirs_.version) <= 0) return;
  theirs_ = talk.ports;
  if (std::exchange(heard_, true)) return;
  if (fabric_ == nullptr) {
    do_without(text("this rank has no RDMA: {}", home_.why_no_fabric), true);
  } else if (theirs_.count == 0) {
    do_without(text("{} has no RDMA: {}", link_.peer_name(), talk.get_reason()), true);
  } else if (verbs::pair_ports(my_ports().all(), 0, theirs_.all(), 0).empty()) {
    do_without(
        "the two have no RDMA ports with the same link layer, address family, RoCE version and partition; see "
        "NCCL_IB_HCA, NCCL_IB_GID_INDEX and NCCL_IB_PKEY",
        all_up(my_ports()) && all_up(theirs_));
  }
}

void Broker::advance(Time now) {
  if (!leads() || !heard_ || !link_.connected() || link_.peer_leaving() || ticks_to_failure_) return;
  std::pair versions(fabric_->version(), theirs_.version);
  if (!plan_ || versions != planned_versions_) {
    if (!plan_) plan_.emplace(link_, fabric_->settings().queue_pairs);
    plan_->update(my_ports(), theirs_, to_itself());
    planned_versions_ = versions;
  }
  if (link_.withdrawing() || !fabric_->may_begin_rail()) return;
  for (const RailPlan::Wanted& wanted : plan_->due(now)) guarded(wanted.epoch, [&] { offer(wanted); });
}

// What this host cannot make is its own fault, and no other path will do better.
template <class Step>
void Broker::guarded(uint64_t epoch, Step step) {
  try {
    step();
  } catch (...) {
    refuse(epoch, current_error().what(), Blame::kHost);
  }
}

Broker::Unfinished& Broker::begin(uint64_t epoch, int port, int peer_port, unsigned attempt) {
  const PortAddress& peer = theirs_.addresses.at(peer_port);
  std::optional<verbs::Path> path = verbs::path_between(fabric_->address(port), peer, leads(), attempt);
  if (!path) fail_protocol("an offer of ports that do not fit");
  auto make = [&] {
    return std::make_unique<verbs::VerbsRail>(*fabric_, port, peer_port, *path,
                                              [this, epoch](const std::optional<std::string>& trouble) {
                                                trouble ? refuse(epoch, *trouble, Blame::kPath) : on_heard(epoch);
                                              });
  };
  std::unique_ptr<verbs::VerbsRail> rail;
  try {
    rail = make();
  } catch (const Error&) {
    if (!fabric_->memory().cache().make_room()) throw;
    rail = make();
  }
  return unfinished_[epoch] = {std::move(rail), *path, peer.mtu, std::nullopt};
}

void Broker::offer(const RailPlan::Wanted& wanted) {
  verbs::RailAddress address =
      begin(wanted.epoch, wanted.pairing.mine, wanted.pairing.theirs, wanted.attempt).rail->address();
  if (to_itself()) return connect(wanted.epoch, address);
  say({.topic = Topic::kOffer,
       .leaders_port = static_cast<uint8_t>(wanted.pairing.mine),
       .followers_port = static_cast<uint8_t>(wanted.pairing.theirs),
       .attempt = wanted.attempt,
       .epoch = wanted.epoch,
       .followers_version = theirs_.version,
       .rail = address});
}

void Broker::accept(const RailTalk& offer) {
  if (offer.followers_port >= fabric_->size() || offer.leaders_port >= theirs_.count ||
      unfinished_.contains(offer.epoch)) {
    fail_protocol("an offer of a port that does not exist");
  }
  bool outdated = offer.followers_version != fabric_->version() || offer.ports.version != theirs_.version;
  if (outdated || link_.withdrawing()) return refuse(offer.epoch, "not just now", Blame::kNobody);
  begin(offer.epoch, offer.followers_port, offer.leaders_port, offer.attempt);
  connect(offer.epoch, offer.rail);
}

void Broker::connect(uint64_t epoch, const verbs::RailAddress& theirs) {
  Unfinished& unfinished = unfinished_.at(epoch);
  if (std::exchange(unfinished.connecting, true)) return;
  unfinished.rail->aim_at(theirs);
  fabric_->errands(unfinished.rail->traits().port)
      .run(
          [wanted = std::weak_ptr(unfinished.rail->queue_pair()), path = unfinished.path, address = theirs.pair,
           service = verbs::ServiceClass::of(fabric_->settings()).or_else(theirs_.service),
           &settings = fabric_->settings()] {
            if (auto pair = wanted.lock()) pair->connect(path, address, service, settings);
          },
          [living = std::weak_ptr(living_), epoch](const std::optional<Error>& failure) {
            std::shared_ptr<Broker*> broker = living.lock();
            if (!broker || !(*broker)->unfinished_.contains(epoch)) return;
            failure ? (*broker)->refuse(epoch, failure->what(), Blame::kPath) : (*broker)->on_connected(epoch);
          });
}

void Broker::on_connected(uint64_t epoch) {
  Unfinished& unfinished = unfinished_.at(epoch);
  unfinished.connected = true;
  if (!leads()) return say({.topic = Topic::kAcceptance, .epoch = epoch, .rail = unfinished.rail->address()});
  unfinished.calls = 1;
  unfinished.rail->call();
}

void Broker::on_heard(uint64_t epoch) {
  Unfinished made = std::move(unfinished_.extract(epoch).mapped());
  int port = made.rail->traits().port;
  uint8_t my_mtu = fabric_->address(port).mtu;
  log(LogLevel::kInfo, "verbs rail to {} is up: {} GID {} ({}) to {}, MTU {}{}", link_.peer_name(),
      fabric_->port(port).facts().name(), made.path.source.index, describe(made.path.source),
      describe(made.path.destination), bytes_of(made.path.mtu),
      my_mtu == made.peers_mtu
          ? ""
          : text(" (the smaller of {} here and {} there)", bytes_of(my_mtu), bytes_of(made.peers_mtu)));
  had_rail_ = true;
  link_.adopt(std::move(made.rail), epoch);
  if (plan_) plan_->on_made(epoch);
}

void Broker::refuse(uint64_t epoch, const std::string& reason, Blame blame) {
  std::string whole = reason;
  if (auto found = unfinished_.find(epoch); found != unfinished_.end() && blame == Blame::kPath) {
    whole = text("{} does not work: {}", found->second.rail->describe(), reason);
  }
  RailTalk talk{.topic = Topic::kRefusal, .blame = static_cast<uint8_t>(blame), .epoch = epoch};
  talk.set_reason(whole);
  say(talk);
  forget(epoch, whole, blame);
}

void Broker::forget(uint64_t epoch, const std::string& reason, Blame blame) {
  if (auto dropped = unfinished_.extract(epoch)) {
    verbs::VerbsRail& rail = *dropped.mapped().rail;
    // Whoever is to blame, a connected rail's calls may be stuck on a dead link.
    if (blame == Blame::kPath || dropped.mapped().connected) rail.abandon();
    if (blame == Blame::kPath) fabric_->doubt(rail.traits().port);
  }
  // This end may have heard the other, which then gave up.
  link_.retire(epoch);
  if (plan_) plan_->on_failed(epoch, blame == Blame::kNobody);
  if (blame == Blame::kNobody) return;
  log(LogLevel::kDebug, "no verbs rail to {}: {}", link_.peer_name(), reason);
  trouble_ = reason;
  if (had_rail_) return;
  if (blame == Blame::kHost && unfinished_.empty()) return do_without(reason, insisted_on());
  if (!plan_ || !plan_->exhausted()) return;
  // Only the leader knows that no other path is left.
  std::string whole = reason + "; see NCCL_IB_HCA and NCCL_IB_GID_INDEX, or set NCCL_IB_DISABLE=1";
  RailTalk talk{.topic = Topic::kNoPath};
  talk.set_reason(whole);
  if (!std::exchange(told_of_no_path_, true)) say(talk);
  do_without(whole, false);
}

void Broker::drop_unfinished_rails() {
  while (!unfinished_.empty()) refuse(unfinished_.begin()->first, "not just now", Blame::kNobody);
}

std::string Broker::complaint() const {
  return had_rail_ || !insisted_on() || trouble_.empty() ? "" : "SENNIT_TRANSPORT=verbs, but " + trouble_;
}

void Broker::do_without(const std::string& reason, bool for_good) {
  trouble_ = reason;
  if (for_good) link_.explain_lack_of_ports(reason);
  // A moment is left for the peer to hear the reason too.
  if (insisted_on() && for_good && !ticks_to_failure_) ticks_to_failure_ = 3;
  if (insisted_on()) return;
  // It is the same story for most peers. An end that was told to use TCP needs no warning.
  static std::atomic<bool> warned{false};
  bool asked_for = home_.settings.transport != TransportChoice::kAuto || home_.settings.rdma.disabled;
  log(asked_for || warned.exchange(true) ? LogLevel::kDebug : LogLevel::kWarn, "using TCP instead of RDMA with {}: {}",
      link_.peer_name(), reason);
}

void Broker::watch_insistence(Duration elapsed) {
  if (had_rail_ || !insisted_on()) return;
  if (link_.connected()) waited_ += elapsed;
  bool hopeless = ticks_to_failure_ && --*ticks_to_failure_ <= 0;
  if (!hopeless && waited_ < home_.settings.silence_limit()) return;
  link_.fail(Fault::kSystem, text("SENNIT_TRANSPORT=verbs, but {}",
                                  trouble_.empty() ? "no RDMA port was up, or the peer did not answer" : trouble_));
}

void Broker::tick(Time now, Duration elapsed) {
  if (!told_version_ || link_.failure() != nullptr) return;
  watch_insistence(elapsed);
  if (fabric_ == nullptr || link_.failure() != nullptr) return;
  if (told_version_ != fabric_->version()) say({});
  // A call may fail its rail.
  for (auto next = unfinished_.begin(); next != unfinished_.end();) {
    auto& [epoch, unfinished] = *next++;
    if (!unfinished.calls) continue;
    if (++*unfinished.calls <= kMostCalls) {
      unfinished.rail->call();
    } else {
      refuse(epoch, "nothing came back", Blame::kPath);
    }
  }
  advance(now);
}

}  // namespace sennit::net
