#pragma once

#include "base/wire.h"
#include "collectives/training/problem.h"

// What collectives cost on a network that has not been measured. All of the scaling model's link costs come from here.
namespace sennit::training {

// What moves the gradients.
enum class Carrier { kGloo, kNccl, kSennit };

// Each rank has a link of its own to a switch that never blocks.
struct Network {
  double bandwidth = 0;      // a link's line rate in each direction, in bits per second; may be infinite
  Time latency = 50'000;     // from one rank to another
  Time launch = 30'000;      // what an all-reduce costs its host, with no other rank
  Wire wire = Wire::kExact;  // of sennit; plain DDP has no such setting
  int servers = 0;           // sennit's reduction servers, each on such a link
};

// An all-reduce with no other in flight, as timed on a real group.
struct Measurement {
  Carrier carrier = Carrier::kGloo;
  int ranks = 1;
  int hosts = 1;
  Cost cost;
};

// With the operations that the overlap layer uses on that carrier. For two ranks or more.
Link link_on(const Network& network, Carrier carrier, int ranks);

// Gives the link the all-reduce of the network's servers, if that sends fewer bytes.
void add_servers(Link& link, const Network& network, int ranks);

// The network on which `link_on` gives that cost. One rank shows only the launch, and leaves the bandwidth at 0.
Network network_behind(const Measurement& measurement);

}  // namespace sennit::training
