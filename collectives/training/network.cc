#include "collectives/training/network.h"

#include <algorithm>
#include <cmath>

#include "collectives/algorithms/team.h"
#include "collectives/algorithms/tuning.h"

namespace sennit::training {
namespace {

// TCP's payload, of an Ethernet frame of the usual size.
constexpr double kPayloadShare = 1448.0 / 1514;
// Gloo hands each message from one thread to another, at both ends.
constexpr Time kGlooMessage = 100'000;
constexpr Time kEngineMessage = static_cast<Time>(algorithms::tuning_of(LinkKind::kNetwork).overhead * 1000);

// How a reduce-scatter or an all-gather goes, besides moving its bytes.
struct Route {
  int rounds = 1;      // each waits for the one before
  Time host_time = 0;  // in each round
};

Route route_of(Carrier carrier, int ranks) {
  auto rounds_among = [&](double peers) { return static_cast<int>(std::ceil(std::log2(ranks) / std::log2(peers))); };
  switch (carrier) {
    case Carrier::kGloo: return {ranks - 1, kGlooMessage};  // a ring
    case Carrier::kNccl: return {rounds_among(2), 0};       // a tree, where latency matters
    case Carrier::kSennit: break;
  }
  // Direct, or in levels where that would take too many peers.
  const int rounds = rounds_among(algorithms::kManyPeers);
  return {rounds, kEngineMessage * std::llround(std::pow(ranks, 1.0 / rounds) - 1)};
}

}  // namespace

Link link_on(const Network& network, Carrier carrier, int ranks) {
  const Route route = route_of(carrier, ranks);
  const double sent = (ranks - 1.0) / ranks;  // of each byte, by each rank, in each half
  Cost half = {route.rounds * route.host_time, sent * 8e9 / (network.bandwidth * kPayloadShare)};
  Link link;
  if (carrier == Carrier::kSennit) {
    // Its operations overlap each other's latency, and Python launches them.
    half.latency = route.rounds * network.latency;
    link.host = network.launch / 2;
    link.preemptive = true;
  } else {
    half.start += network.launch / 2 + route.rounds * network.latency;
    link.all_reduce = half + half;
  }
  if (carrier != Carrier::kGloo) link.reduce_scatter = link.all_gather = half;
  link.control = link.whole().start;
  return link;
}

void add_servers(Link& link, const Network& network, int ranks) {
  const double alone = share_with_servers(ranks, 0).time;
  const double served = share_with_servers(ranks, network.servers).time;
  if (alone - served <= algorithms::kLeastServerGain) return;
  Cost whole = link.whole();
  whole.per_byte *= served / alone;
  const Time vote = 2 * network.latency * static_cast<Time>(algorithms::levels_of(ranks, algorithms::kVoteChildren));
  (link.preemptive ? whole.latency : whole.start) += vote;
  link.all_reduce = whole;
}

Network network_behind(const Measurement& measurement) {
  if (measurement.ranks == 1) return {.launch = measurement.cost.start};
  const Link least = link_on({.bandwidth = 1, .latency = 0}, measurement.carrier, measurement.ranks);
  const Time waited = measurement.cost.start - least.whole().start - 2 * least.host;
  return {.bandwidth = least.whole().per_byte / measurement.cost.per_byte,
          .latency = std::max<Time>(waited, 0) / (2 * route_of(measurement.carrier, measurement.ranks).rounds)};
}

}  // namespace sennit::training
