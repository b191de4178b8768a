#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "net/topology/machine.h"

// Which RDMA ports fall to whom. Pure functions, so that the ranks of a host agree without a word.
namespace sennit::net {

// Where a rank is taken to run: at a GPU, or else on some NUMA nodes. Nowhere, if the machine is unknown.
struct Seat {
  int gpu = -1;  // its position in Machine::gpus
  std::vector<Location> locations;

  Distance distance_to(const Location& location) const;
  std::vector<int> numa_nodes() const;  // those that are known
};

// Positions in the list of ports.
struct Share {
  std::vector<size_t> own;     // never empty, unless there are no ports
  std::vector<size_t> spares;  // all others, best first
};

// The positions of the GPUs that CUDA would number 0, 1, and so on. `visible` is CUDA_VISIBLE_DEVICES, or null. A list
// that is not numeric counts as unset.
std::vector<int> visible_gpus(const Machine& machine, const char* visible);

std::vector<Seat> seat_ranks(const Machine& machine, int ranks, const char* visible);

// Gives each rank its nearest ports, as far as an even load allows. A port with less than a quarter of the best speed
// is only a spare.
std::vector<Share> place_ranks(const Machine& machine, std::span<const RdmaPort> ports, std::span<const Seat> seats);

// One of `count` even runs of the ports, or one port if there are fewer than that. So with as many shares as ports,
// share i is port i.
Share even_share(const Machine& machine, std::span<const RdmaPort> ports, int index, int count);

// Reorders the host's ports.
void apply_share(Host& host, const Share& share);

}  // namespace sennit::net
