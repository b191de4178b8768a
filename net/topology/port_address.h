#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "net/topology/interfaces.h"
#include "net/topology/rdma_ports.h"

// The choice of a port's GIDs and partitions, as a pure function of its tables.
namespace sennit::net {

struct PortTables {
  bool infiniband = false;
  std::vector<PortAddress::Gid> gids;    // in index order, without prefixes; empty entries may be left out
  std::vector<uint16_t> partition_keys;  // the whole table
};

// Fills in the GIDs and the partitions. Throws, with the cause and the cure, if the port has none that may be used.
PortAddress choose_address(const PortTables& tables, std::span<const InterfaceAddress> interfaces,
                           const RdmaSettings& settings);

}  // namespace sennit::net
