#include "plugin/devices.h"

#include <algorithm>

#include "base/text.h"

namespace sennit::plugin {
namespace {

constexpr int kUnknownSpeedMbps = 10000;  // what NCCL assumes
constexpr int kLeastSpeedMbps = 1000;     // below 960 NCCL finds no CollNet graph
constexpr uint64_t kFirstGuid = 0x73656e6e69740000;

// Bridges, tunnels and veths claim speeds that add nothing, so beside the best NIC only hardware counts.
std::vector<const net::Nic*> carriers(const net::Host& host) {
  std::vector<const net::Nic*> nics;
  for (const net::Nic& nic : host.nics) {
    if (nics.empty() || !nic.pci_path.empty()) nics.push_back(&nic);
  }
  return nics;
}

}  // namespace

std::vector<Device> list_devices(const net::Host& host, int count) {
  std::vector<const net::Nic*> nics = carriers(host);
  int total_mbps = 0;
  for (const net::Nic* nic : nics) total_mbps += nic->speed_mbps > 0 ? nic->speed_mbps : kUnknownSpeedMbps;

  std::vector<Device> devices;
  devices.reserve(count);
  for (int index = 0; index < count; ++index) {
    devices.push_back({.name = text("sennit{}", index),
                       .pci_path = nics[index % nics.size()]->pci_path,
                       .guid = kFirstGuid + index,
                       .speed_mbps = std::max(total_mbps / count, kLeastSpeedMbps)});
  }
  return devices;
}

}  // namespace sennit::plugin
