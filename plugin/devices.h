#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "net/topology/topology.h"

namespace sennit::plugin {

// What NCCL is shown. Whichever device it picks, the traffic is striped over all NICs. So the count is a setting and
// not a property of the host, and hosts with different NICs still agree on it.
struct Device {
  std::string name;      // never a real interface's, or NCCL would merge the two
  std::string pci_path;  // may be empty
  uint64_t guid = 0;     // distinct, so that NCCL gives each device a bandwidth budget of its own
  int speed_mbps = 0;
};

// The devices divide the host's speed, and take the PCI paths of its NICs in turn.
std::vector<Device> list_devices(const net::Host& host, int count);

}  // namespace sennit::plugin
