#pragma once

#include <span>

#include "cli/doctor/checks.h"

namespace sennit::cli {

struct HostReport {
  std::string name;
  int rank = 0;
  NcclView nccl;
  Findings findings;
};

// "node3 (rank 24)".
std::string label_of(const HostReport& host);

// What keeps these hosts from running one job. The first is rank 0's.
Findings compare_hosts(std::span<const HostReport> hosts);

}  // namespace sennit::cli
