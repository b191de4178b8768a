#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/settings.h"
#include "net/ibverbs.h"
#include "net/topology/topology.h"

// Which RDMA ports sennit may use, and under which addresses.
namespace sennit::net {

// What a peer must know to address a port. It is sent as it is, so it has no padding.
struct PortAddress {
  struct Gid {
    std::array<uint8_t, 16> bytes{};
    uint16_t index = 0;
    uint8_t prefix = 0;   // the bits of `bytes` that name its network; 0 if unknown
    uint8_t version = 0;  // of RoCE; 0 on InfiniBand
  };
  struct Partition {
    uint16_t key = 0;  // the top bit marks a full member
    uint16_t index = 0;
  };

  std::array<Gid, 4> gids{};              // best first
  std::array<Partition, 4> partitions{};  // best first
  uint16_t lid = 0;
  uint8_t gid_count = 0;  // 0: the port cannot be used just now
  uint8_t partition_count = 0;
  uint8_t mtu = 0;  // an ibv_mtu
  uint8_t infiniband = 0;
  uint8_t needs_global_header = 0;
  uint8_t unused = 0;
};

inline constexpr const char* kRdmaIsDisabled = "NCCL_IB_DISABLE is set";

// The active ports that NCCL's variables select and that have an address, in PCI order. If there are none, `why_none`
// gives the cause and the cure. Never throws.
std::vector<RdmaPort> find_rdma_ports(const RdmaSettings& settings, std::string& why_none);

// Throws if the device is gone.
VerbsOwner<ibv_context> open_rdma_device(const std::string& name);

// As of now, since a port that goes down may come back under other indices. Never throws.
PortAddress address_of(ibv_context* context, const RdmaPort& port, const RdmaSettings& settings);

// For messages: an IP address on RoCE, else the GID.
std::string describe(const PortAddress::Gid& gid);

}  // namespace sennit::net
