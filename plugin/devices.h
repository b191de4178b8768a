#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "net/topology/topology.h"
#include "plugin/abi/common.h"
#include "plugin/policy.h"

// What NCCL is shown. Pure functions.
namespace sennit::plugin {

// NCCL takes a device's kinds of memory from CollNet. So a host gets GPUDirect or CollNet, unless that reduces on the
// GPU.
struct Offer {
  bool gpu_direct = false;
  bool collnet = true;
  bool gives_up_gpu_direct = false;
  std::string reason{};  // a sentence for the log; empty where there was nothing to choose

  bool reduces_on_gpu() const { return gpu_direct && collnet; }

  // Whether it leaves out a CollNet that NCCL_COLLNET_ENABLE asks for, or gives up GPUDirect for one that is not
  // enabled.
  bool contradicts(bool collnet_enabled) const { return collnet_enabled ? !collnet : gives_up_gpu_direct; }
};

Offer choose_offer(std::span<const net::RdmaPort> ports, const Settings& settings, const Lookup& lookup);

struct Device {
  std::string name;      // never a real interface's, or NCCL would merge the two
  std::string pci_path;  // may be empty
  uint64_t guid = 0;     // devices that are equal in this and `port` share a bandwidth budget
  int port = 0;
  int speed_mbps = 0;
  int pointer_kinds = abi::kHostMemory;
};

// With GPUDirect, one for each RDMA port, since NCCL judges by a GPU's distance from it.
// Otherwise SENNIT_NCCL_DEVICES of them, so that hosts with different NICs agree on the count. They divide the speed of
// the RDMA ports, or else of the NICs.
std::vector<Device> list_devices(const net::Host& host, const Settings& settings, const Lookup& lookup);

}  // namespace sennit::plugin
