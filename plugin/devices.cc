#include "plugin/devices.h"

#include <algorithm>

#include "base/text.h"
#include "net/pinned.h"
#include "net/topology/gpu_direct.h"

namespace sennit::plugin {
namespace {

constexpr int kUnknownSpeedMbps = 10000;  // what NCCL assumes
constexpr int kLeastSpeedMbps = 1000;     // below 960 NCCL finds no CollNet graph
constexpr uint64_t kFirstGuid = 0x73656e6e69740000;

int speed_or_guess(int mbps) { return mbps > 0 ? mbps : kUnknownSpeedMbps; }

std::string name_of(size_t index) { return text("sennit{}", index); }

bool user_turned_gpu_direct_off(const Lookup& lookup) {
  return !net::gpu_direct_reach(value_of(lookup, "NCCL_NET_GDR_LEVEL"));
}

// Either kind gives GPUDirect. NCCL prefers dma-buf where the CUDA driver has it, and else relies on kCudaMemory.
int pointer_kinds_of(const net::RdmaPort& port) {
  return abi::kHostMemory | (port.takes_peer_memory ? abi::kCudaMemory : 0) |
         (port.takes_dma_buffers ? abi::kDmaBuffer : 0);
}

std::vector<Device> one_for_each(std::span<const net::RdmaPort> ports) {
  std::vector<Device> devices;
  for (const net::RdmaPort& port : ports) {
    // A card's ports often show as devices with one port each, and NCCL would take them for one link.
    auto siblings = std::count_if(ports.data(), &port, [&](const net::RdmaPort& other) {
      return other.guid == port.guid && other.device != port.device && port.guid != 0;
    });
    devices.push_back({.name = name_of(devices.size()),
                       .pci_path = port.pci_path,
                       .guid = port.guid != 0 ? port.guid : kFirstGuid + devices.size(),
                       .port = port.number + static_cast<int>(siblings),
                       .speed_mbps = speed_or_guess(port.speed_mbps),
                       .pointer_kinds = pointer_kinds_of(port)});
  }
  return devices;
}

// `path_of` gives a device's PCI path.
std::vector<Device> dividing(int total_mbps, int count, const std::function<std::string(int)>& path_of) {
  std::vector<Device> devices;
  devices.reserve(count);
  for (int index = 0; index < count; ++index) {
    devices.push_back({.name = name_of(index),
                       .pci_path = path_of(index),
                       .guid = kFirstGuid + index,
                       .speed_mbps = std::max(total_mbps / count, kLeastSpeedMbps)});
  }
  return devices;
}

// Each has the path of the first port in its share.
std::vector<Device> dividing_ports(const net::Host& host, int count) {
  int total_mbps = 0;
  // An endpoint opens only so many.
  size_t used = std::min(host.rdma_ports.size(), size_t{net::kMostPorts} * count);
  for (const net::RdmaPort& port : std::span(host.rdma_ports).first(used))
    total_mbps += speed_or_guess(port.speed_mbps);
  return dividing(total_mbps, count,
                  [&](int index) { return host.rdma_ports[index * host.rdma_ports.size() / count].pci_path; });
}

// Bridges, tunnels and veths claim speeds that add nothing, so beside the best NIC only hardware counts.
std::vector<Device> dividing_nics(const net::Host& host, int count) {
  std::vector<std::string> paths;
  int total_mbps = 0;
  for (const net::Nic& nic : host.nics) {
    if (!paths.empty() && nic.pci_path.empty()) continue;
    paths.push_back(nic.pci_path);
    total_mbps += speed_or_guess(nic.speed_mbps);
  }
  return dividing(total_mbps, count, [&](int index) { return paths.empty() ? "" : paths[index % paths.size()]; });
}

}  // namespace

Offer choose_offer(std::span<const net::RdmaPort> ports, const Settings& settings, const Lookup& lookup) {
  bool possible = std::ranges::any_of(ports, &net::RdmaPort::takes_gpu_memory) && !user_turned_gpu_direct_off(lookup);
  if (settings.collnet == CollNetChoice::kOff) {
    return {.gpu_direct = possible, .collnet = false, .reason = "CollNet is left out, because SENNIT_COLLNET=off"};
  }
  if (settings.collnet_reduce == CollNetReduce::kGpu) {
    return {.gpu_direct = possible,
            .reason = possible ? "CollNet reduces on the GPU, because SENNIT_COLLNET_REDUCE=gpu"
                               : "CollNet reduces on the CPU in spite of SENNIT_COLLNET_REDUCE=gpu, because NCCL gives "
                                 "it GPU buffers only with GPUDirect"};
  }
  if (!possible) return {};
  if (settings.collnet == CollNetChoice::kOn) {
    return {.gives_up_gpu_direct = true,
            .reason = "GPUDirect is given up for CollNet, which works in host memory, because SENNIT_COLLNET=on"};
  }
  return {.gpu_direct = true,
          .collnet = false,
          .reason = "CollNet is left out, because it would turn GPUDirect off; SENNIT_COLLNET=on prefers CollNet"};
}

std::vector<Device> list_devices(const net::Host& host, const Settings& settings, const Lookup& lookup) {
  if (choose_offer(host.rdma_ports, settings, lookup).gpu_direct) return one_for_each(host.rdma_ports);
  return (host.rdma_ports.empty() ? dividing_nics : dividing_ports)(host, settings.nccl_devices);
}

}  // namespace sennit::plugin
