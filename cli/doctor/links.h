#pragma once

#include <span>

#include "cli/doctor/checks.h"
#include "cli/doctor/job.h"
#include "cli/doctor/probe.h"

namespace sennit::cli {

// What one probe found.
struct LinkReport {
  struct End {
    std::string host;       // as in "node3 (rank 24)"
    std::string interface;  // empty if the kernel's routes chose it
    int mtu = 0;
    int speed_mbps = 0;  // nominal; 0 if unknown
  };

  End from;
  End to;
  std::string address;  // with the port
  std::string network;  // the subnet that both are on, or "routed paths"
  Probed probed;
};

// Collective. The first rank of each host probes up to eight other hosts. Empty if there is one host.
std::vector<LinkReport> probe_links(Job& job, const net::Host& host, const Settings& settings);

// A pure function.
Findings judge_links(std::span<const LinkReport> links);

}  // namespace sennit::cli
