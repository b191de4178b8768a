#pragma once

#include "cli/doctor/checks.h"
#include "net/topology/topology.h"

namespace sennit::cli {

// Gives the host, without any interface if none can be used.
net::Host check_interfaces(Settings settings, Findings& findings);

// 0 if the kernel does not tell.
int mtu_of(const std::string& interface);

}  // namespace sennit::cli
