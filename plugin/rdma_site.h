#pragma once

#include <string>
#include <vector>

#include "net/topology/topology.h"

namespace sennit::plugin {

// A host's RDMA, within what NCCL_IB_HCA selects.
struct RdmaSite {
  std::vector<std::string> active;   // devices that sysfs shows with an active port, which NCCL itself may use
  std::vector<net::RdmaPort> ports;  // those that sennit can use
  std::string why_no_ports;

  // For messages: one of them, or nothing if there is none of either kind.
  std::string any_device() const {
    return !ports.empty() ? ports.front().device : active.empty() ? "" : active.front();
  }
};

// Both are empty where the settings rule RDMA out. Only the first opens devices.
RdmaSite survey_rdma(const Settings& settings);
RdmaSite rdma_of(const net::Host& host, const Settings& settings);

}  // namespace sennit::plugin
