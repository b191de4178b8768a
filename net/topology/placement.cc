#include "net/topology/placement.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "base/split.h"
#include "base/text.h"
#include "net/topology/assignment.h"

namespace sennit::net {
namespace {

// The part of `total` things that falls to one of `count` takers: never empty, so neighbours may overlap.
std::vector<size_t> even_run(size_t total, size_t index, size_t count) {
  size_t first = index * total / count;
  std::vector<size_t> run(std::min(total, std::max<size_t>((index + 1) * total / count - first, 1)));
  std::iota(run.begin(), run.end(), first);
  return run;
}

// Each step of distance costs four times the last, so that no rank goes far to bring another a little nearer. Among
// equals, the offset from an even run decides.
int64_t cost_of(Distance distance, size_t position, size_t even_position) {
  auto offset = static_cast<int64_t>(position) - static_cast<int64_t>(even_position);
  return (int64_t{1} << (32 + 2 * static_cast<int>(distance))) + offset * offset;
}

class Ports {
 public:
  Ports(const Machine& machine, std::span<const RdmaPort> ports) : ports_(ports) {
    for (const RdmaPort& port : ports) {
      locations_.push_back(machine.locate(port));
      best_mbps_ = std::max(best_mbps_, port.speed_mbps);
    }
  }

  const Location& location(size_t port) const { return locations_[port]; }
  bool slow(size_t port) const { return ports_[port].speed_mbps > 0 && ports_[port].speed_mbps < best_mbps_ / 4; }

  // Among equals, spares follow on from the own port, so that the ranks fall back on different ones.
  std::vector<size_t> spares_for(const std::vector<size_t>& own, const Seat& seat) const {
    std::vector<size_t> spares;
    for (size_t step = 1; step < ports_.size(); ++step) {
      size_t port = (own.front() + step) % ports_.size();
      if (std::ranges::count(own, port) == 0) spares.push_back(port);
    }
    std::ranges::stable_sort(spares, {}, [&](size_t port) {
      bool own_card = std::ranges::any_of(own, [&](size_t mine) { return same_card(mine, port); });
      return std::tuple(slow(port), seat.distance_to(locations_[port]), own_card);
    });
    return spares;
  }

 private:
  bool same_card(size_t one, size_t other) const {
    return ports_[one].device == ports_[other].device ||
           (ports_[one].guid != 0 && ports_[one].guid == ports_[other].guid);
  }

  std::span<const RdmaPort> ports_;
  std::vector<Location> locations_;
  int best_mbps_ = 0;
};

}  // namespace

Distance Seat::distance_to(const Location& location) const {
  Distance nearest = locations.empty() ? Distance::kHostBridge : Distance::kOtherPackage;
  for (const Location& mine : locations) nearest = std::min(nearest, distance_between(mine, location));
  return nearest;
}

std::vector<int> Seat::numa_nodes() const {
  std::vector<int> nodes;
  for (const Location& location : locations) {
    if (location.numa_node >= 0) nodes.push_back(location.numa_node);
  }
  return nodes;
}

std::vector<int> visible_gpus(const Machine& machine, const char* visible) {
  std::vector<int> all(machine.gpus.size());
  std::iota(all.begin(), all.end(), 0);
  if (visible == nullptr) return all;
  std::vector<int> listed;
  for (const std::string& entry : split(visible, ", ")) {
    std::optional<int64_t> number = parse_integer(entry);
    if (!number) return all;
    if (*number < 0 || *number >= std::ssize(all)) break;  // CUDA stops there too
    listed.push_back(static_cast<int>(*number));
  }
  return listed;
}

std::vector<Seat> seat_ranks(const Machine& machine, int ranks, const char* visible) {
  std::vector<int> gpus = visible_gpus(machine, visible);
  // A launcher may show each rank its own GPU alone. Such a list says nothing of the others, and all must seat alike.
  if (!gpus.empty() && std::ssize(gpus) < ranks) gpus = visible_gpus(machine, nullptr);
  std::vector<Seat> seats(ranks);
  for (size_t rank = 0; rank < seats.size(); ++rank) {
    Seat& seat = seats[rank];
    if (gpus.empty()) {
      for (size_t node : even_run(machine.numa_nodes.size(), rank, ranks)) {
        seat.locations.push_back(machine.numa_nodes[node]);
      }
    } else {
      seat.gpu = gpus[rank % gpus.size()];
      seat.locations = {machine.gpus[seat.gpu].location};
    }
  }
  return seats;
}

std::vector<Share> place_ranks(const Machine& machine, std::span<const RdmaPort> ports, std::span<const Seat> seats) {
  std::vector<Share> shares(seats.size());
  if (ports.empty() || seats.empty()) return shares;
  Ports all(machine, ports);
  std::vector<size_t> fast;
  for (size_t port = 0; port < ports.size(); ++port) {
    if (!all.slow(port)) fast.push_back(port);
  }
  auto distance = [&](size_t rank, size_t port) { return seats[rank].distance_to(all.location(port)); };

  // Every rank gets a first port before any gets a second.
  std::vector<std::vector<int64_t>> costs(seats.size());
  for (size_t rank = 0; rank < seats.size(); ++rank) {
    for (size_t at = 0; at < fast.size(); ++at) {
      costs[rank].push_back(cost_of(distance(rank, fast[at]), at, rank * fast.size() / seats.size()));
    }
  }
  std::vector<size_t> firsts = assign_evenly(costs);
  for (size_t rank = 0; rank < seats.size(); ++rank) shares[rank].own = {fast[firsts[rank]]};

  std::vector<size_t> left;
  costs.clear();
  for (size_t at = 0; at < fast.size(); ++at) {
    if (std::ranges::count(firsts, at) > 0) continue;
    left.push_back(fast[at]);
    std::vector<int64_t>& row = costs.emplace_back();
    for (size_t rank = 0; rank < seats.size(); ++rank) {
      row.push_back(cost_of(distance(rank, fast[at]), rank, ((at + 1) * seats.size() - 1) / fast.size()));
    }
  }
  std::vector<size_t> takers = assign_evenly(costs);
  for (size_t at = 0; at < left.size(); ++at) shares[takers[at]].own.push_back(left[at]);

  for (size_t rank = 0; rank < seats.size(); ++rank) {
    std::ranges::sort(shares[rank].own, {}, [&](size_t port) { return std::tuple(distance(rank, port), port); });
    shares[rank].spares = all.spares_for(shares[rank].own, seats[rank]);
  }
  return shares;
}

Share even_share(const Machine& machine, std::span<const RdmaPort> ports, int index, int count) {
  if (ports.empty()) return {};
  Ports all(machine, ports);
  std::vector<size_t> own = even_run(ports.size(), index, count);
  // An endpoint uses only its first few ports.
  std::ranges::stable_sort(own, {}, [&](size_t port) { return all.slow(port); });
  return {own, all.spares_for(own, {.locations = {all.location(own.front())}})};
}

void apply_share(Host& host, const Share& share) {
  std::vector<RdmaPort> ports;
  ports.reserve(host.rdma_ports.size());
  for (size_t port : share.own) ports.push_back(host.rdma_ports[port]);
  for (size_t port : share.spares) ports.push_back(host.rdma_ports[port]);
  host.rdma_ports = std::move(ports);
  host.own_ports = share.own.size();
}

}  // namespace sennit::net
