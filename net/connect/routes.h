#pragma once

#include <optional>
#include <string>
#include <vector>

#include "net/card.h"
#include "net/topology/topology.h"

// Pure functions that choose the ways to a peer. A route is only a guess, which the handshake proves or refutes.
namespace sennit::net {

struct Route {
  bool shared_memory = false;
  IpAddress remote;
  std::optional<IpAddress> local;  // with `device`: pins the stream to one of this host's NICs
  std::string device;
};

std::string describe(const Route& route, const Card& peer);

// The ways to try for a link's first rail, likeliest first. Empty if the two have nothing in common.
std::vector<Route> first_routes(const Settings& settings, const Host& host, const Card& mine, const Card& peer);

// One entry for each further stream that bulk traffic should have, once `first` has worked.
std::vector<Route> further_routes(const Settings& settings, const Host& host, const Card& peer, const Route& first);

// How many threads should move this host's streams.
int stream_threads(const Settings& settings, const Host& host);

}  // namespace sennit::net
