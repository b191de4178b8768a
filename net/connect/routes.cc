#include "net/connect/routes.h"

#include <algorithm>
#include <set>

namespace sennit::net {
namespace {

// A stream is good for about this much on one core. Virtual NICs state no speed, and clouds limit each flow.
constexpr int kStreamMbps = 10'000;
constexpr int kStreamsAtUnknownSpeed = 4;
constexpr int kMostStreams = 8;
// A NIC this many times slower than the first would only hold up the last block. It is usually for management.
constexpr int kTooSlowBy = 4;

int streams_on(const Settings& settings, const Nic* nic) {
  if (settings.tcp_streams > 0) return settings.tcp_streams;
  if (nic == nullptr || nic->loopback) return 1;
  if (nic->speed_mbps <= 0) return kStreamsAtUnknownSpeed;
  return std::min((nic->speed_mbps + kStreamMbps - 1) / kStreamMbps, kMostStreams);
}

template <class Test>
const IpAddress* address_of(const Nic& nic, Test test) {
  auto found = std::ranges::find_if(nic.addresses, test);
  return found != nic.addresses.end() && !nic.loopback ? &*found : nullptr;
}

template <class Test>
const Nic* nic_with(const Host& host, Test test) {
  auto found = std::ranges::find_if(host.nics, [&](const Nic& nic) { return address_of(nic, test) != nullptr; });
  return found != host.nics.end() ? &*found : nullptr;
}

auto beside(const IpAddress& remote) {
  return [&remote](const IpAddress& local) { return local.network_contains(remote); };
}
auto of_family(const IpAddress& remote) {
  return [&remote](const IpAddress& local) { return local.v6 == remote.v6; };
}

// Container bridges have the same address on every host.
bool is_own(const Host& host, const IpAddress& remote) {
  return nic_with(host, [&](const IpAddress& local) { return local.same_address(remote); }) != nullptr;
}

bool comparable(int speed, int first_speed) {
  return (speed > 0) == (first_speed > 0) && speed * int64_t{kTooSlowBy} >= first_speed;
}

Route tcp_route(const IpAddress& remote) { return {false, remote, std::nullopt, ""}; }

}  // namespace

std::string describe(const Route& route, const Card& peer) {
  return route.shared_memory ? "shared memory" : route.remote.to_string(peer.port);
}

std::vector<Route> first_routes(const Settings& settings, const Host& host, const Card& mine, const Card& peer) {
  std::vector<Route> routes;
  bool same_machine = mine.machine_id == peer.machine_id;
  bool has_tcp = mine.port != 0 && peer.port != 0;
  if (same_machine && mine.shares_memory && peer.shares_memory && (mine.host_id == peer.host_id || !has_tcp)) {
    routes.push_back({true, {}, std::nullopt, ""});
  }
  if (!has_tcp) return routes;
  if (same_machine) {
    if (settings.socket_family != AddressFamily::kIpv6) routes.push_back(tcp_route(IpAddress::loopback(false)));
    if (settings.socket_family != AddressFamily::kIpv4) routes.push_back(tcp_route(IpAddress::loopback(true)));
  }
  for (bool on_link : {true, false}) {
    for (const Card::Route& route : peer.routes) {
      const IpAddress& remote = route.address;
      if ((is_own(host, remote) && !same_machine) || nic_with(host, of_family(remote)) == nullptr) continue;
      if ((nic_with(host, beside(remote)) != nullptr) == on_link) routes.push_back(tcp_route(remote));
    }
  }
  return routes;
}

std::vector<Route> further_routes(const Settings& settings, const Host& host, const Card& peer, const Route& first) {
  if (first.shared_memory) return {};
  auto first_theirs = std::ranges::find_if(
      peer.routes, [&](const Card::Route& route) { return route.address.same_address(first.remote); });
  if (first_theirs == peer.routes.end() || peer.machine_id == host.machine_id) {
    return std::vector(streams_on(settings, nullptr) - 1, first);
  }
  const Nic* first_mine = nic_with(host, beside(first.remote));
  if (first_mine == nullptr) first_mine = nic_with(host, of_family(first.remote));
  std::vector routes(streams_on(settings, first_mine) - 1, first);
  if (first_mine == nullptr) return routes;

  // Each further NIC pairs with one of the peer's: on the same network where possible, else hardware in list order.
  std::set<const Nic*> used_mine = {first_mine};
  std::set<int> used_theirs = {first_theirs->nic};
  for (bool on_link : {true, false}) {
    for (const Card::Route& theirs : peer.routes) {
      if (is_own(host, theirs.address) || !comparable(theirs.speed_mbps, first_theirs->speed_mbps)) continue;
      for (const Nic& nic : host.nics) {
        const IpAddress* local =
            on_link ? address_of(nic, beside(theirs.address)) : address_of(nic, of_family(theirs.address));
        if (local == nullptr || nic.doubtful || used_mine.contains(&nic) || used_theirs.contains(theirs.nic)) continue;
        if (!comparable(nic.speed_mbps, first_mine->speed_mbps) || (!on_link && nic.pci_path.empty())) continue;
        used_mine.insert(&nic);
        used_theirs.insert(theirs.nic);
        routes.insert(routes.end(), streams_on(settings, &nic), {false, theirs.address, *local, nic.name});
      }
    }
  }
  return routes;
}

int stream_threads(const Settings& settings, const Host& host) {
  if (settings.threads > 0) return settings.threads;
  // The job's own threads, and the other ranks of the host, keep most of the cores.
  constexpr int kCoresPerThread = 4;
  int streams = 0;
  for (const Nic& nic : host.nics) streams += nic.doubtful ? 0 : streams_on(settings, &nic);
  return std::clamp(std::min(streams, host.cores / kCoresPerThread), 1, kMostStreams);
}

}  // namespace sennit::net
