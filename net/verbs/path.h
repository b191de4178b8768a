#pragma once

#include <optional>
#include <span>
#include <vector>

#include "net/topology/rdma_ports.h"

// Pure functions that choose the ways between two endpoints' ports. A path is only a guess, which a write proves.
namespace sennit::net::verbs {

// The ports of the two ends, by their numbers there.
struct Pairing {
  int mine = 0;
  int theirs = 0;
  bool spare = false;

  bool operator==(const Pairing&) const = default;
};

// Every port among the first `own` of either end gets a partner among the other's, if one fits. The spare pairings
// follow, likeliest first.
std::vector<Pairing> pair_ports(std::span<const PortAddress> mine, size_t my_own, std::span<const PortAddress> theirs,
                                size_t their_own);

// How one end addresses the other.
struct Path {
  PortAddress::Gid source;
  PortAddress::Gid destination;
  uint16_t destination_lid = 0;
  uint16_t partition_index = 0;
  uint8_t mtu = 0;
  bool global = false;  // packets carry a global route header
};

// The two ends get matching paths if exactly one of them `leads`. Each further `attempt` takes the next pair of
// addresses. Nothing if the ports have no kind of address, or no partition, in common.
std::optional<Path> path_between(const PortAddress& mine, const PortAddress& theirs, bool leads, unsigned attempt);

}  // namespace sennit::net::verbs
