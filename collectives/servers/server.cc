#include "collectives/servers/server.h"

#include <sys/eventfd.h>

#include <algorithm>

#include "base/thread.h"
#include "collectives/signature.h"
#include "net/frame.h"

namespace sennit::servers {
namespace {

using net::bootstrap::Place;

// Groups reserve the rest. This share of the memory holds their further parts, by priority and age.
constexpr uint64_t kSharedFraction = 4;
// So that a group whose ranks are stopped cannot hold all of that.
constexpr uint64_t kMostPerGroup = uint64_t{32} << 20;
constexpr uint32_t kMostHosts = 4096;
constexpr auto kStopWithin = std::chrono::milliseconds(50);

Place place_for(const ServerOptions& options, bool has_token) {
  Place place{options.address, options.port};
  if (place.host.empty()) place.host = has_token ? "::" : "127.0.0.1";
  if (!has_token && !place.is_loopback()) {
    fail(Fault::kInvalidArgument,
         "will not listen at {} without SENNIT_TOKEN; set it to one random text here and in the jobs",
         printable(place.host));
  }
  return place;
}

// Its ranks' links go to the engine's own port, which must keep to loopback if the door does.
std::unique_ptr<Engine> engine_for(const Place& place) {
  Settings settings = read_settings();
  if (place.is_loopback()) {
    settings.socket_ifname = "=lo";
    settings.rdma.disabled |= settings.transport != TransportChoice::kVerbs;
  }
  return std::make_unique<Engine>(settings, net::discover_host(settings));
}

void require_possible(const Application& application) {
  if (application.version != kVersion || application.wire_version != net::kWireVersion) {
    fail(Fault::kMismatch, "it speaks another version of sennit's wire; install one release on servers and workers");
  }
  if (application.hosts == 0 || application.lanes == 0 || application.hosts > kMostHosts ||
      application.lanes > kMostRanks / application.hosts) {
    fail(Fault::kInvalidArgument, "it serves groups of 1 to {} hosts and at most {} ranks", kMostHosts, kMostRanks);
  }
}

}  // namespace

Server::Server(const ServerOptions& options)
    : options_(options),
      token_(net::bootstrap::server_token()),
      place_(place_for(options, token_.has_value())),
      stop_(Descriptor::from([] { return eventfd(0, EFD_CLOEXEC); })) {
  if (!stop_) fail_system("make an event");
  Descriptor listener = net::bootstrap::listen_only_at(place_);
  engine_ = engine_for(place_);
  door_.emplace(std::move(listener), token_,
                [this](std::string_view question, const std::string& origin) { return admit(question, origin); });
  {
    net::Endpoint::Lock lock = engine_->endpoint().lock();
    mailbox_ = engine_->endpoint().open(*this);
  }
  try {
    driver_ = start_thread("sennit-serve", [this] { drive(); });
    doorman_ = start_thread("sennit-door", [this] {
      while (!stopping_) {
        try {
          door_->attend(stop_.get());
        } catch (...) {
          log(LogLevel::kWarn, "cannot attend to callers: {}", current_error().what());
          std::this_thread::sleep_for(std::chrono::seconds(1));
        }
      }
    });
  } catch (...) {
    stop();
    throw;
  }
}

Server::~Server() { stop(); }

void Server::stop() {
  stopping_ = true;
  eventfd_write(stop_.get(), 1);
  for (std::thread* thread : {&doorman_, &driver_}) {
    if (thread->joinable()) thread->join();
  }
  net::Endpoint::Lock lock = engine_->endpoint().lock();
  sessions_.clear();
  engine_->endpoint().close(mailbox_);
  engine_->endpoint().flush();
}

int Server::speed_mbps(bool over_verbs) const {
  if (options_.speed_mbps > 0) return options_.speed_mbps;
  const net::Host& host = engine_->endpoint().host();
  return over_verbs ? net::total_mbps(host.rdma_ports) : net::total_mbps(host.nics);
}

std::string Server::describe() const {
  std::string whom =
      token_ ? "jobs that have its SENNIT_TOKEN" : "this user's jobs on this host, for lack of SENNIT_TOKEN";
  int mbps = speed_mbps(!engine_->endpoint().host().rdma_ports.empty());
  std::string speed = mbps > 0 ? text("{} Mbit/s", mbps) : "an unknown speed";
  return text("listening at {} for {}; {}, at most {} groups in {} MiB", place_.to_string(), whom, speed,
              options_.most_groups, options_.memory >> 20);
}

// The endpoint's own thread stays off the sockets unless work is open, which would delay each first order.
void Server::drive() {
  const bool never = false;
  while (!stopping_) {
    try {
      net::Endpoint::Lock lock = engine_->endpoint().lock();
      engine_->endpoint().wait(lock, never, Clock::now() + kStopWithin);
    } catch (...) {
      log(LogLevel::kWarn, "progress failed, and is tried again: {}", current_error().what());
      std::this_thread::sleep_for(kStopWithin);
    }
  }
}

std::string Server::admit(std::string_view question, const std::string& origin) {
  auto application = net::bootstrap::read_plain<Application>(question);
  net::Endpoint::Lock lock = engine_->endpoint().lock();
  sessions_.remove_if([](const Session& session) { return session.has_ended(); });
  try {
    require_possible(application);
    if (application.over_verbs != 0 && engine_->endpoint().host().rdma_ports.empty()) {
      fail(Fault::kSystem, "the job runs over RDMA, which it lacks: {}", engine_->endpoint().host().why_no_rdma);
    }
    if (std::ssize(sessions_) >= options_.most_groups) {
      fail(Fault::kSystem, "it serves {} groups already; raise its --max-groups", sessions_.size());
    }
    uint64_t reserved = Session::reservation(application);
    for (const Session& session : sessions_) reserved += session.reserved();
    if (reserved > options_.memory - options_.memory / kSharedFraction) {
      fail(Fault::kSystem, "with this group it would need {} MiB; raise its --memory",
           (reserved * kSharedFraction / (kSharedFraction - 1) >> 20) + 1);
    }
  } catch (const Error& error) {
    log(LogLevel::kWarn, "refused a group of {}: {}", origin, error.what());
    throw;
  }
  const Session& session = sessions_.emplace_back(*engine_, application, origin, static_cast<Listener&>(*this));
  log(LogLevel::kInfo, "serving a group of {}, on {} hosts", origin, application.hosts);
  Offer offer{.speed_mbps = speed_mbps(application.over_verbs != 0)};
  net::encode_contact({engine_->endpoint().card(), session.mailbox()}, offer.contact);
  return net::bootstrap::bytes_of(offer);
}

// A group's first part has its reservation, so no group waits for another.
bool Server::has_room(const Session& session, uint64_t in_use) const {
  uint64_t wanted = session.next_memory();
  return session.memory() == 0 ||
         (in_use + wanted <= options_.memory / kSharedFraction && session.memory() + wanted <= kMostPerGroup);
}

void Server::on_change() {
  if (std::exchange(starting_parts_, true)) return;
  for (;;) {
    Session* first = nullptr;
    uint64_t in_use = 0;
    for (const Session& session : sessions_) in_use += session.memory();
    for (Session& session : sessions_) {
      if (!session.next_turn() || !has_room(session, in_use)) continue;
      if (first == nullptr || session.next_turn() < first->next_turn()) first = &session;
    }
    if (first == nullptr) break;
    first->start_next();
  }
  starting_parts_ = false;
}

void Server::on_tick(Time /*now*/) {
  engine_->endpoint().call_lost_peers();
  if (sessions_.remove_if([](const Session& session) { return session.has_ended(); }) > 0) on_change();
}

}  // namespace sennit::servers
