// Who probes whom, over which interfaces.
#include "cli/doctor/links.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "cli/doctor/hosts.h"
#include "cli/doctor/interfaces.h"

namespace sennit::net {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(IpAddress, v6, prefix, bytes)
}

namespace sennit::cli {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Probed, outcome, mbps, reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LinkReport::End, host, interface, mtu, speed_mbps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LinkReport, from, to, address, network, probed)

namespace {

struct Door {
  LinkReport::End end;
  net::IpAddress address;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Door, end, address)

struct Target {
  std::vector<Door> doors;  // best first; none for a rank that does not speak for its host
  uint16_t port = 0;
  uint64_t token = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Target, doors, port, token)

template <class Record>
std::vector<Record> gather(Job& job, const Record& mine) try {
  std::vector<Record> all;
  for (const std::string& one :
       job.gather(nlohmann::json(mine).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace))) {
    all.push_back(nlohmann::json::parse(one).get<Record>());
  }
  return all;
} catch (const nlohmann::json::exception&) {
  fail(Fault::kMismatch, "a rank's probes cannot be read; run one release of sennit doctor on every host");
}

// A doubtful interface, such as docker0, often has the same address on every host.
std::vector<Door> doors_of(const net::Host& host, int rank) {
  std::string label = label_of({.name = host.name, .rank = rank, .nccl = {}, .findings = {}});
  std::vector<Door> doors;
  for (const net::Nic& nic : host.nics) {
    if (nic.loopback || (nic.doubtful && !host.nics.front().doubtful)) continue;
    LinkReport::End end{label, nic.name, mtu_of(nic.name), nic.speed_mbps};
    for (const net::IpAddress& address : nic.addresses) doors.push_back({end, address});
  }
  return doors;
}

std::string network_of(net::IpAddress address) {
  for (size_t bit = address.prefix; bit < 8 * address.size(); ++bit) address.bytes[bit / 8] &= ~(0x80 >> bit % 8);
  return text("{}/{}", address.to_string(), address.prefix);
}

// Each of the peer's interfaces that is on a subnet of ours, once. Without such, each in turn by the kernel's routes.
void probe_host(const Target& mine, const Target& theirs, std::vector<LinkReport>& reports) {
  std::vector<std::string> probed;
  auto run = [&](const LinkReport::End& from, const Door& to, const std::string& network, const net::Route& route) {
    if (std::ranges::count(probed, to.end.interface) > 0) return;
    probed.push_back(to.end.interface);
    reports.push_back(
        {from, to.end, to.address.to_string(theirs.port), network, probe(route, theirs.port, theirs.token)});
  };
  for (const Door& door : theirs.doors) {
    // Where NICs share a subnet, like is paired with like.
    const Door* near = nullptr;
    for (const Door& own : mine.doors) {
      if (!own.address.network_contains(door.address) || own.address.same_address(door.address)) continue;
      if (near == nullptr || own.end.interface == door.end.interface) near = &own;
    }
    if (near == nullptr) continue;
    run(near->end, door, network_of(near->address), {false, door.address, near->address, near->end.interface});
  }
  if (!probed.empty()) return;
  for (const Door& door : theirs.doors) {
    if (std::ranges::none_of(mine.doors, [&](const Door& own) { return own.address.v6 == door.address.v6; })) continue;
    run({mine.doors.front().end.host, "", 0}, door, "routed paths", {false, door.address, std::nullopt, ""});
  }
}

// All distances round the ring of hosts, or eight that are spread from the nearest to the farthest.
std::vector<size_t> distances_among(size_t hosts) {
  constexpr size_t kMost = 8;
  size_t count = std::min(hosts - 1, kMost);
  std::vector<size_t> distances = {1};
  for (size_t i = 1; i < count; ++i) distances.push_back(1 + i * (hosts - 2) / (count - 1));
  return distances;
}

}  // namespace

std::vector<LinkReport> probe_links(Job& job, const net::Host& host, const Settings& settings) {
  std::vector<uint64_t> machines = gather(job, host.machine_id);
  if (std::ranges::count(machines, host.machine_id) == job.size()) return {};

  Target mine;
  std::optional<ProbeTarget> listening;
  if (std::ranges::find(machines, host.machine_id) - machines.begin() == job.rank()) {
    mine.doors = doors_of(host, job.rank());
  }
  if (!mine.doors.empty()) {
    std::vector<net::IpAddress> addresses;
    for (const Door& door : mine.doors) {
      auto same = [&](const net::IpAddress& other) { return other.same_address(door.address); };
      if (std::ranges::none_of(addresses, same)) addresses.push_back(door.address);
    }
    listening.emplace(addresses, settings.ports);
    mine.port = listening->port();
    mine.token = listening->token();
  }
  std::vector<Target> targets = gather(job, mine);
  std::erase_if(targets, [](const Target& target) { return target.doors.empty(); });
  if (targets.size() < 2) return {};

  // In a round each host sends to one and takes from one, so no two probes share a NIC's direction.
  job.wait_for_late_ranks();
  size_t place = std::ranges::find(targets, mine.token, &Target::token) - targets.begin();
  std::vector<LinkReport> reports;
  for (size_t distance : distances_among(targets.size())) {
    if (listening) probe_host(mine, targets[(place + distance) % targets.size()], reports);
    job.barrier();
  }
  std::vector<LinkReport> all;
  for (const std::vector<LinkReport>& some : gather(job, reports)) all.insert(all.end(), some.begin(), some.end());
  return all;
}

}  // namespace sennit::cli
