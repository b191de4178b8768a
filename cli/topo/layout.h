#pragma once

#include <string>
#include <vector>

#include "cli/topo.h"
#include "net/topology/placement.h"
#include "plugin/devices.h"

namespace sennit::cli {

// A machine, and what sennit chooses on it. Shares hold only the ports that an endpoint would open.
struct Layout {
  struct Rank {
    net::Seat seat;
    net::Share share;
  };
  struct Device {
    plugin::Device properties;
    net::Share share;
  };

  net::Machine machine;
  net::Host host;
  std::vector<Rank> ranks;
  plugin::Offer offer;
  std::vector<Device> devices;
  std::vector<std::string> notes;  // what was assumed, and why something is missing

  net::Distance distance(const net::Seat& seat, size_t port) const {
    return seat.distance_to(machine.locate(host.rdma_ports[port]));
  }
};

Layout lay_out(const TopoOptions& options, const Settings& settings);

// The kinds of memory that NCCL may register with a device.
std::vector<std::string> memory_kinds(const plugin::Device& device);

std::string as_drawing(const Layout& layout);
std::string as_json(const Layout& layout);

}  // namespace sennit::cli
