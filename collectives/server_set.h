#pragma once

#include <algorithm>
#include <bitset>

#include "base/host_port.h"

namespace sennit {

// Of a group's reduction servers, which are numbered from 0. As peers they come after the last rank.
using ServerSet = std::bitset<kMostServers>;

// How a sum is best divided between servers and the workers themselves, by the speeds of their links.
struct ServerShare {
  double served = 0;  // the fraction that the servers own
  double time = 0;    // of a worker's link, where 1 is that of sending the data once
};

// A worker sends what a server owns once, and what workers own 2 (h - 1) / h times. A server takes its part from all h
// hosts. The best division keeps all links equally busy. `capacity` is the servers' speeds together, over a host's.
constexpr ServerShare share_with_servers(int hosts, double capacity) {
  const double alone = 2.0 * (hosts - 1) / hosts;
  const double per_host = std::min(capacity / hosts, 1.0);
  const double time = alone / (1 + per_host * (alone - 1));
  return {per_host < 1 ? time * per_host : 1, time};
}

}  // namespace sennit
