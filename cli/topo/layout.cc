#include "cli/topo/layout.h"

#include <algorithm>

#include "base/text.h"
#include "net/pinned.h"
#include "net/topology/interfaces.h"
#include "net/topology/locality.h"
#include "net/topology/machine_reader.h"
#include "net/topology/port_filter.h"

namespace sennit::cli {
namespace {

std::vector<net::Nic> described_nics(const net::Machine& machine, const Settings& settings) {
  std::vector<net::Nic> nics;
  for (const net::PciFunction& card : machine.cards) {
    for (const std::string& name : card.interfaces) {
      if (!net::allows_interface(name, settings)) continue;
      nics.push_back({name, {}, card.link_mbps, card.pci_path(), card.location.numa_node});
    }
  }
  std::ranges::stable_sort(nics, std::greater{}, &net::Nic::speed_mbps);
  return nics;
}

// Fills in what discover_host() would, as far as a description allows.
void add_described_ports(net::Host& host, const net::Machine& machine, const Settings& settings) {
  host.why_no_rdma = net::why_rdma_is_off(settings);
  if (!host.why_no_rdma.empty()) return;
  net::PortFilter filter(settings.rdma.devices);
  bool any = false;
  for (const net::PciFunction& card : machine.cards) {
    for (net::RdmaPort port : card.rdma_ports) {
      any = true;
      port.takes_gpu_memory = port.takes_peer_memory = !machine.gpus.empty();
      if (filter.allows(port.device, port.number)) host.rdma_ports.push_back(port);
    }
  }
  host.own_ports = host.rdma_ports.size();
  if (host.own_ports > 0) return;
  host.why_no_rdma = any ? text("NCCL_IB_HCA='{}' selects no port", settings.rdma.devices)
                         : "the file has no active InfiniBand or RoCE port";
}

Layout described_in(const std::string& file, const Settings& settings) {
  Layout layout;
  layout.machine = net::read_machine_file(file);
  layout.host.name = file;
  layout.host.nics = described_nics(layout.machine, settings);
  add_described_ports(layout.host, layout.machine, settings);
  layout.notes.emplace_back(layout.machine.cards.empty()
                                ? "The file has no network card; lstopo leaves them out with --no-io"
                                : "The file has no network speeds, so those of the cards' PCIe links stand in");
  if (std::ranges::any_of(layout.host.rdma_ports, &net::RdmaPort::takes_gpu_memory)) {
    layout.notes.emplace_back("GPUDirect is assumed to work, since the file has GPUs and RDMA ports");
  }
  return layout;
}

Layout of_this_host(const Settings& settings) {
  Layout layout;
  layout.host = net::discover_host(settings);
  layout.machine = net::Locality::of_this_machine().machine();
  if (layout.machine.numa_nodes.empty()) {
    layout.notes.emplace_back("Without hwloc 2.1 or later GPUs are not found, and ports are split evenly");
  }
  return layout;
}

net::Share opened_part(net::Share share) {
  share.own.resize(std::min<size_t>(share.own.size(), net::kMostPorts));
  share.spares.resize(std::min(share.spares.size(), net::kMostPorts - share.own.size()));
  return share;
}

void add_ranks(Layout& layout, int ranks) {
  const char* visible = environment("CUDA_VISIBLE_DEVICES");
  if (ranks == 0) ranks = std::max(static_cast<int>(net::visible_gpus(layout.machine, visible).size()), 1);
  std::vector<net::Seat> seats = net::seat_ranks(layout.machine, ranks, visible);
  std::vector<net::Share> shares = net::place_ranks(layout.machine, layout.host.rdma_ports, seats);
  for (int rank = 0; rank < ranks; ++rank) layout.ranks.push_back({seats[rank], opened_part(shares[rank])});
  if (visible != nullptr && !layout.machine.gpus.empty()) {
    layout.notes.push_back(text("CUDA_VISIBLE_DEVICES is '{}'", visible));
  }
}

void add_devices(Layout& layout, const Settings& settings) {
  layout.offer = plugin::choose_offer(layout.host.rdma_ports, settings, environment);
  std::vector<plugin::Device> devices = plugin::list_devices(layout.host, settings, environment);
  int count = static_cast<int>(devices.size());
  for (int index = 0; index < count; ++index) {
    net::Share share = net::even_share(layout.machine, layout.host.rdma_ports, index, count);
    layout.devices.push_back({devices[index], opened_part(share)});
  }
  if (!layout.offer.reason.empty()) layout.notes.push_back(layout.offer.reason);
}

}  // namespace

Layout lay_out(const TopoOptions& options, const Settings& settings) {
  Layout layout = options.file ? described_in(*options.file, settings) : of_this_host(settings);
  add_ranks(layout, options.ranks);
  add_devices(layout, settings);
  if (layout.host.rdma_ports.empty()) layout.notes.push_back("RDMA is not used: " + layout.host.why_no_rdma);
  if (layout.host.rdma_ports.size() > net::kMostPorts) {
    layout.notes.push_back(text("A rank or device opens at most {} ports", net::kMostPorts));
  }
  return layout;
}

std::vector<std::string> memory_kinds(const plugin::Device& device) {
  std::vector<std::string> kinds = {"host"};
  if ((device.pointer_kinds & abi::kCudaMemory) != 0) kinds.emplace_back("CUDA");
  if ((device.pointer_kinds & abi::kDmaBuffer) != 0) kinds.emplace_back("dma-buf");
  return kinds;
}

}  // namespace sennit::cli
