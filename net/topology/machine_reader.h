#pragma once

#include <string>

#include "net/topology/machine.h"

namespace sennit::net {

class HwlocMap;

// hwloc does not know a port's speed, so each port is given that of its card's PCIe link.
Machine read_machine(const HwlocMap& map);

// From a file of `lstopo --of xml`. Throws, naming the file, the cause and the cure. It forks, so it is for
// programs with one thread.
Machine read_machine_file(const std::string& path);

}  // namespace sennit::net
