#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "net/topology/topology.h"

// A machine's GPUs, network cards and NUMA nodes, and the distances between them. Plain data and pure functions.
namespace sennit::net {

// Where something hangs. What is not known, or is equally near to several, is -1.
struct Location {
  int package = -1;
  int numa_node = -1;
  std::vector<std::string> switches{};  // the PCIe switches above it by their upstream ports' bus ids, outermost first
};

// NCCL's path types, nearest first. It has one name for the last two.
enum class Distance : uint8_t {
  kOneSwitch,    // PIX
  kSwitches,     // PXB
  kHostBridge,   // PHB
  kOtherNode,    // SYS
  kOtherPackage  // SYS
};

Distance distance_between(const Location& one, const Location& other);
std::string_view name_of(Distance distance);

struct PciFunction {
  std::string bus_id;  // such as 0000:3b:00.0
  Location location;
  int link_mbps = 0;                      // of its PCIe link; 0 if unknown
  std::vector<std::string> interfaces{};  // a card's network interfaces
  std::vector<RdmaPort> rdma_ports{};     // a card's active ports, as far as hwloc knows them

  std::string pci_path() const { return "/sys/bus/pci/devices/" + bus_id; }
};

struct Machine {
  std::vector<Location> numa_nodes;  // those that have cores, package by package
  std::vector<PciFunction> gpus;     // NVIDIA's, in PCI order
  std::vector<PciFunction> cards;    // in PCI order

  // By its bus id, or else by its NUMA node alone.
  Location locate(const std::string& pci_path, int numa_node) const;
  Location locate(const RdmaPort& port) const { return locate(port.pci_path, port.numa_node); }
  Location locate(const Nic& nic) const { return locate(nic.pci_path, nic.numa_node); }
};

}  // namespace sennit::net
