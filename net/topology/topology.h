#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/settings.h"
#include "net/address.h"

namespace sennit::net {

struct Nic {
  std::string name;
  std::vector<IpAddress> addresses;  // never empty, and never link-local
  int speed_mbps = 0;                // nominal; 0 if the driver does not say
  std::string pci_path;              // the resolved sysfs path that ends in the bus id; empty off the PCI bus
  int numa_node = -1;
  bool loopback = false;
  bool doubtful = false;  // a bridge, dummy or tunnel with no device behind it: a last resort, not more bandwidth
};

// What this process can use of its host.
struct Host {
  std::string name;
  uint64_t machine_id = 0;  // equal for processes that share a kernel and a network namespace
  uint64_t host_id = 0;     // from NCCL_HOSTID where that is set, else machine_id
  uint64_t kernel_id = 0;   // equal for processes that share a kernel, and so its cores
  int cores = 1;            // what the affinity mask and the cgroup's quota allow
  int kernel_cores = 1;     // online in this kernel, whatever the mask
  std::vector<Nic> nics;    // never empty; best first. Has loopback only if it was asked for or is all there is
};

// Applies NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY. Throws if they match nothing, listing what exists.
// Waits up to 10 s if every sound interface that has an address is down.
Host discover_host(const Settings& settings);

// Keeps the calling thread on that NUMA node, within the mask it inherited. Does nothing if that leaves no core, or
// for node -1. Only for sennit's own threads.
void bind_thread_near(int numa_node);

// Prefers that NUMA node for untouched, page-aligned memory. Does nothing for node -1.
void bind_memory_near(void* address, size_t bytes, int numa_node);

// The RDMA devices that have an active port, by name; none if this process may open no verbs device.
// `root` holds sys/ and dev/; it is empty for the real one.
std::vector<std::string> active_rdma_devices(const std::string& root = "");

}  // namespace sennit::net
