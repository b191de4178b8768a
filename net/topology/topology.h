#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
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

struct RdmaPort {
  std::string device;
  int number = 1;
  bool infiniband = false;  // else RoCE
  int speed_mbps = 0;
  std::string pci_path;  // as for a Nic
  int numa_node = -1;
  uint64_t guid = 0;              // equal for the ports of one card
  bool takes_gpu_memory = false;  // by a peer-memory module or by dma-buf, on a host that has a GPU driver
  bool takes_dma_buffers = false;
  bool takes_peer_memory = false;

  std::string name() const { return device + ":" + std::to_string(number); }
};

// Their nominal speed together. Doubtful NICs add nothing.
int total_mbps(std::span<const Nic> nics);
int total_mbps(std::span<const RdmaPort> ports);

// What this process can use of its host.
struct Host {
  std::string name;
  uint64_t machine_id = 0;  // equal for processes that share a kernel and a network namespace
  uint64_t host_id = 0;     // from NCCL_HOSTID where that is set, else machine_id
  uint64_t kernel_id = 0;   // equal for processes that share a kernel, and so its cores
  int cores = 1;            // what the affinity mask and the cgroup's quota allow
  int kernel_cores = 1;     // online in this kernel, whatever the mask
  std::vector<Nic> nics;    // never empty; best first. Has loopback only if it was asked for or is all there is

  // A rank's traffic is striped over the first `own_ports` of these. The others stand by, nearest first.
  std::vector<RdmaPort> rdma_ports;
  size_t own_ports = 0;
  std::string why_no_rdma;  // the cause and the cure, if there are no ports
};

// Applies NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY. Throws if they match nothing, listing what exists.
// Also throws if SENNIT_TRANSPORT=verbs and there is no usable RDMA port.
// Waits up to 10 s if every sound interface that has an address is down.
Host discover_host(const Settings& settings);

// The setting that rules out RDMA whatever the host has. Empty if there is none.
std::string why_rdma_is_off(const Settings& settings);

// Until one of these two is called, once, a host's RDMA ports are all its own. Both put the own ports first.
// The ports that are nearest to one of a host's `ranks`, by its GPU or its NUMA nodes, with the load spread evenly.
void take_ports_of_rank(Host& host, int rank, int ranks);

// One of `count` even runs of the ports, for NCCL's devices, which all processes of a host must see alike whatever
// their GPUs. With as many shares as ports, share i is port i.
void take_share_of_ports(Host& host, int index, int count);

// Keeps the calling thread on that NUMA node, within the mask it inherited. Does nothing if that leaves no core, or
// for node -1. Only for sennit's own threads.
void bind_thread_near(int numa_node);

// Prefers that NUMA node for untouched, page-aligned memory. Does nothing for node -1.
void bind_memory_near(void* address, size_t bytes, int numa_node);

// The RDMA devices that have an active port, by name; none if this process may open no verbs device.
// `root` holds sys/ and dev/; it is empty for the real one. `selection` is a value of NCCL_IB_HCA.
std::vector<std::string> active_rdma_devices(const std::string& root = "", std::string_view selection = "");

}  // namespace sennit::net
