#include "net/connect/switchboard.h"

#include <unistd.h>

#include <algorithm>

#include "base/log.h"
#include "net/self/rail.h"
#include "net/shm/rail.h"
#include "net/shm/sockets.h"
#include "net/tcp/rail.h"
#include "net/tcp/sockets.h"

namespace sennit::net {
namespace {

constexpr size_t kMostCallers = 256;
constexpr auto kCallerLimit = std::chrono::seconds(10);

// Credit is memory only when a peer runs ahead. Later peers get less, so that the sum grows slowly.
constexpr uint32_t kCredit = uint32_t{2} << 20;
constexpr uint32_t kSmallCredit = uint32_t{256} << 10;
constexpr size_t kPeersWithFullCredit = 8;

}  // namespace

Switchboard::Switchboard(const Settings& settings, const Host& host, Poller& poller, Site& site)
    : card_{random_word(), {random_word(), random_word()}, host.machine_id, host.host_id, 0, false, {}},
      home_{settings, host, card_, poller, nullptr, host.why_no_rdma},
      site_(site) {
  if (settings.transport != TransportChoice::kShm) listen_tcp();
  if (settings.transport == TransportChoice::kAuto || settings.transport == TransportChoice::kShm) listen_shm();
  if (!host.rdma_ports.empty() || settings.transport == TransportChoice::kVerbs) open_fabric();
}

void Switchboard::open_fabric() {
  try {
    fabric_ = std::make_unique<verbs::Fabric>(home_.settings, home_.host, home_.poller);
  } catch (const Error& error) {
    if (home_.settings.transport == TransportChoice::kVerbs) {
      fail(error.fault(), "SENNIT_TRANSPORT=verbs, but {}", error.what());
    }
    home_.why_no_fabric = error.what();
    return;
  }
  home_.fabric = fabric_.get();
  site_.pinner = &fabric_->memory();
  site_.direct_ports = (1U << verbs::Fabric::direct_ports(fabric_->own_ports(), fabric_->size())) - 1;
}

void Switchboard::listen_tcp() {
  std::vector<IpAddress> addresses = {IpAddress::loopback(false), IpAddress::loopback(true)};
  std::vector<Card::Route> routes;
  for (size_t nic = 0; nic < home_.host.nics.size(); ++nic) {
    for (const IpAddress& address : home_.host.nics[nic].addresses) {
      auto same = [&](const IpAddress& other) { return other.same_address(address); };
      if (address.is_loopback() || std::ranges::any_of(addresses, same)) continue;
      addresses.push_back(address);
      routes.push_back({address, static_cast<uint8_t>(nic), home_.host.nics[nic].speed_mbps});
    }
  }
  tcp::Listeners listeners = tcp::listen(addresses, home_.settings.ports);
  card_.port = listeners.port;
  std::ranges::copy_if(routes, std::back_inserter(card_.routes), [&](const Card::Route& route) {
    return std::ranges::any_of(listeners.addresses, [&](const IpAddress& a) { return a.same_address(route.address); });
  });
  for (Descriptor& socket : listeners.sockets) add_listener(std::move(socket), false);
}

void Switchboard::listen_shm() {
  if (Descriptor socket = shm::listen(card_.id)) {
    card_.shares_memory = true;
    add_listener(std::move(socket), true);
  } else if (home_.settings.transport == TransportChoice::kShm) {
    fail_system("listen on a Unix socket, which SENNIT_TRANSPORT=shm needs");
  } else {
    log(LogLevel::kWarn, "using TCP within this host: cannot listen on a Unix socket: {}", describe_errno(errno));
  }
}

void Switchboard::add_listener(Descriptor socket, bool shared_memory) {
  size_t index = listeners_.size();
  listeners_.emplace_back(home_.poller, std::move(socket), Watch::Pace::kRare, [this, index, shared_memory](uint32_t) {
    accept_callers(*std::next(listeners_.begin(), static_cast<ptrdiff_t>(index)), shared_memory);
  });
}

void Switchboard::accept_callers(Watch& listener, bool shared_memory) {
  Descriptor socket =
      Descriptor::from([&] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
  int trouble = socket ? 0 : errno;
  std::erase_if(callers_, [](const Caller& caller) { return !caller.conversation || !caller.conversation->open(); });
  // A peer answers its challenge at once, so the oldest caller is the likeliest stranger.
  if (callers_.size() >= kMostCallers) callers_.pop_front();
  if (is_shortage(trouble)) {
    listener.want(false, false);
    if (!std::exchange(warned_of_accept_, true)) {
      log(LogLevel::kWarn, "cannot accept a connection: {}", describe_errno(trouble));
    }
  }
  if (!socket || (shared_memory && !shm::same_user(socket.get()))) return;
  try {
    Caller& caller = callers_.emplace_back();
    caller.shared_memory = shared_memory;
    caller.nonce = random_word();
    caller.conversation.emplace(home_.poller, std::move(socket), [this, &caller](uint32_t) { hear(caller); });
    Challenge challenge{.id = card_.id, .nonce = caller.nonce};
    caller.conversation->send(std::as_bytes(std::span(&challenge, 1)));
  } catch (const std::exception&) {
    if (!callers_.empty()) callers_.back().conversation.reset();
  }
}

void Switchboard::hear(Caller& caller) {
  try {
    if (!caller.conversation->receive(caller.hello)) return;
    std::optional<Greeting> hello = unseal(caller.hello, card_.secret, caller.nonce);
    if (hello && hello->verdict == Verdict::kHello && hello->card.id != card_.id) answer(caller, *hello);
  } catch (const Unanswered&) {
    log(LogLevel::kDebug, "a caller hung up during its handshake");
  } catch (...) {
    log(LogLevel::kWarn, "cannot take a peer's connection: {}", current_error().what());
  }
  caller.conversation->finish();
  caller.conversation->take_attachment();
}

// Null if the link that the caller means is no more.
Dialler* Switchboard::dialler_for(const Greeting& hello) {
  Dialler* dialler = living(hello.card.id);
  if (dialler != nullptr && dialler->link()->peer_session() != 0 &&
      dialler->link()->peer_session() != hello.terms.session) {
    dialler->link()->fail(Fault::kPeerLost, "it has given this rank up for lost");
    dialler = nullptr;
  }
  if (hello.peer_session == 0) return dialler != nullptr ? dialler : &new_link(hello.card);
  return dialler != nullptr && dialler->link()->terms().session == hello.peer_session ? dialler : nullptr;
}

void Switchboard::answer(Caller& caller, const Greeting& hello) {
  Conversation& conversation = *caller.conversation;
  auto reply = [&](Verdict verdict, const Terms& terms) {
    conversation.send(seal({verdict, hello.epoch, hello.terms.session, terms, card_}, card_.secret, hello.epoch));
  };
  Dialler* dialler = dialler_for(hello);
  if (dialler == nullptr) return reply(Verdict::kGone, {});
  Link& link = *dialler->link();
  // One stream for both directions lets TCP's own acknowledgements ride on data. The lower id's wins, also after
  // a break, since exactly one end must go on to add the further streams.
  bool crossed = dialler->awaits_only_rail() || (hello.peer_session == 0 && link.connected());
  if (crossed && card_.id < hello.card.id) return reply(Verdict::kCrossed, {});
  std::unique_ptr<shm::Segment> memory;
  try {
    if (caller.shared_memory) memory = shm::map_memory(conversation.take_attachment());
  } catch (const Error&) {
    reply(Verdict::kNoMemory, {});
    throw;
  }
  reply(Verdict::kWelcome, link.terms());
  dialler->on_answered(tcp::peer_address(conversation.socket()), hello.epoch);
  Descriptor socket = conversation.finish();
  link.adopt(memory ? shm::make_rail(home_.poller, std::move(socket), std::move(memory), false)
                    : tcp::make_rail(home_.poller, std::move(socket)),
             hello.epoch, hello.card, hello.terms, Clock::now() - conversation.started());
}

Dialler* Switchboard::living(uint64_t peer) const {
  auto found = by_peer_.find(peer);
  return found != by_peer_.end() && found->second->link()->failure() == nullptr ? found->second : nullptr;
}

Dialler& Switchboard::new_link(const Card& peer) {
  constexpr int kHeartbeatsPerLimit = 5;
  Duration limit = home_.settings.silence_limit();
  Terms terms{random_word(), diallers_.size() < kPeersWithFullCredit ? kCredit : kSmallCredit,
              std::min<Duration>(limit / kHeartbeatsPerLimit, std::chrono::seconds(1)),
              text("process {} on {}", getpid(), home_.host.name)};
  auto link = std::make_shared<Link>(site_, peer, terms, limit);
  Dialler& dialler = *diallers_.emplace_back(std::make_unique<Dialler>(home_, link));
  if (peer.id == card_.id) link->adopt(self::make_rail(home_.poller, site_.buffers), 1, card_, terms, {});
  by_peer_[peer.id] = &dialler;
  home_.peers = diallers_.size();
  return dialler;
}

std::shared_ptr<Link> Switchboard::link_to(const Card& peer, uint32_t reader) {
  for (const auto& dialler : diallers_) {
    const std::shared_ptr<Link>& link = dialler->link();
    if (reader != 0 && link->failure() != nullptr && link->peer().id == peer.id && link->holds_message_for(reader)) {
      return link;
    }
  }
  Dialler* dialler = living(peer.id);
  return (dialler != nullptr ? *dialler : new_link(peer)).link();
}

void Switchboard::connect(const Link& link) {
  if (Dialler* dialler = living(link.peer().id)) dialler->advance(Clock::now());
}

void Switchboard::tick(Time now, Duration elapsed) {
  if (fabric_) fabric_->tick(now);
  for (Watch& listener : listeners_) listener.want(true, false);
  std::erase_if(callers_, [&](const Caller& caller) {
    return !caller.conversation || !caller.conversation->open() || now - caller.conversation->started() > kCallerLimit;
  });
  for (const auto& dialler : diallers_) dialler->tick(now, elapsed);
  // The table is always a link's last owner, so that it is destroyed under the lock.
  std::erase_if(diallers_, [&](const std::unique_ptr<Dialler>& dialler) {
    if (dialler->link()->failure() == nullptr || dialler->link().use_count() > 1) return false;
    if (dialler->link()->holds_message_for(0)) return false;
    auto listed = by_peer_.find(dialler->link()->peer().id);
    if (listed != by_peer_.end() && listed->second == dialler.get()) by_peer_.erase(listed);
    return true;
  });
}

}  // namespace sennit::net
