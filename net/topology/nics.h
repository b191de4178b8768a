#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "net/topology/interfaces.h"
#include "net/topology/locality.h"
#include "net/topology/topology.h"

namespace sennit::net {

// Groups addresses into NICs, best first, and logs why. `root` holds proc/ and sys/; it is empty for the real ones.
// `locality` is called only if some NIC has a device, so that other hosts never load hwloc.
std::vector<Nic> rank_nics(std::span<const InterfaceAddress> addresses, const std::string& root,
                           const std::function<const Locality&()>& locality);

// An interface that would be a sound NIC but is down, if no sound one is running. Otherwise empty.
std::string interface_to_wait_for(std::span<const InterfaceAddress> addresses, const std::string& root);

}  // namespace sennit::net
