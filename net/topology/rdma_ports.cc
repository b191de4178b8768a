#include "net/topology/rdma_ports.h"

#include <endian.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <span>
#include <tuple>

#include "base/error.h"
#include "base/split.h"
#include "net/topology/gpu_direct.h"
#include "net/topology/port_filter.h"
#include "net/topology/port_query.h"
#include "net/topology/system_files.h"

namespace sennit::net {
namespace {

class DeviceList {
 public:
  DeviceList() : list_(Ibverbs::get().get_device_list(&count_), Ibverbs::get().free_device_list) {}
  std::span<ibv_device*> devices() const { return {list_.get(), list_ ? static_cast<size_t>(count_) : 0}; }

 private:
  int count_ = 0;
  std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list_;
};

// The devices of the sysfs folder `devices` that have an active port which the filter allows.
std::vector<std::string> active_in_sysfs(const std::string& devices, const PortFilter& filter) {
  std::vector<std::string> names = list_folder(devices);
  std::erase_if(names, [&](const std::string& name) {
    std::string ports = text("{}/{}/ports", devices, name);
    return std::ranges::none_of(list_folder(ports), [&](const std::string& port) {
      return filter.allows(name, static_cast<int>(parse_integer(port).value_or(0))) &&
             read_line(text("{}/{}/state", ports, port)) == "4: ACTIVE";
    });
  });
  return names;
}

std::string describe(const RdmaPort& port, const PortAddress& address) {
  std::string facts = port.infiniband ? text("InfiniBand, LID {}", address.lid) : "RoCE";
  append_listed(facts, text("{} Mbit/s, MTU {}", port.speed_mbps, 128 << address.mtu));
  for (const PortAddress::Gid& gid : std::span(address.gids).first(address.gid_count)) {
    append_listed(facts, text("GID {} {}", gid.index, net::describe(gid)));
    if (!port.infiniband) facts += text(" v{}", gid.version);
  }
  for (const PortAddress::Partition& partition : std::span(address.partitions).first(address.partition_count)) {
    if (port.infiniband) append_listed(facts, text("partition {:#06x}", partition.key));
  }
  if (!port.pci_path.empty()) append_listed(facts, "PCI " + bus_id_of(port.pci_path));
  if (port.numa_node >= 0) append_listed(facts, text("NUMA node {}", port.numa_node));
  if (port.takes_gpu_memory) append_listed(facts, port.takes_dma_buffers ? "GPUDirect with dma-buf" : "GPUDirect");
  return text("{} ({})", port.name(), facts);
}

// One pass over libibverbs' devices.
class Survey {
 public:
  explicit Survey(const RdmaSettings& settings) : settings_(settings), filter_(settings.devices) {
    try {
      DeviceList list;
      for (ibv_device* device : list.devices()) examine_device(device);
    } catch (const Error& error) {
      flaws_ = error.what();
    }
  }

  const std::vector<RdmaPort>& ports() const { return ports_; }
  const std::string& flaws() const { return flaws_; }

  // Whether a port that the user may have counted on is up.
  bool saw_active_port() const { return saw_active_ || !active_in_sysfs("/sys/class/infiniband", filter_).empty(); }

  std::string why_none() const {
    if (!flaws_.empty()) return flaws_;
    if (!unselected_.empty()) {
      return text("NCCL_IB_HCA='{}' selects no port; this host has {}", printable(settings_.devices), unselected_);
    }
    return "libibverbs finds no RDMA device; it needs the NIC's driver and provider, and in a container "
           "/dev/infiniband";
  }

 private:
  void reject(std::string_view name, std::string_view reason) {
    append_listed(flaws_, text("{} {}", printable(name), reason), ". ");
  }

  void examine_device(ibv_device* device) {
    std::string name = device->name;
    if (!filter_.may_allow(name)) return append_listed(unselected_, printable(name));
    if (device->transport_type != IBV_TRANSPORT_IB) {
      return reject(name, device->transport_type == IBV_TRANSPORT_IWARP
                              ? "is an iWARP device, and sennit needs InfiniBand or RoCE"
                              : "has no reliable connections (EFA has none), and sennit needs InfiniBand or RoCE");
    }
    VerbsOwner<ibv_context> context(Ibverbs::get().open_device(device));
    if (!context) {
      return reject(name, text("cannot be opened: {}; check the access to /dev/infiniband", describe_errno(errno)));
    }
    ibv_device_attr attributes{};
    if (int status = Ibverbs::get().query_device(context.get(), &attributes); status != 0) {
      return reject(name, "cannot be queried: " + describe_errno(status > 0 ? status : errno));
    }
    RdmaPort port;
    port.device = name;
    port.guid = be64toh(attributes.sys_image_guid != 0 ? attributes.sys_image_guid : attributes.node_guid);
    port.pci_path = nearest_pci_function(resolve_path(std::string(device->ibdev_path) + "/device"));
    if (!port.pci_path.empty()) port.numa_node = numa_node_of(port.pci_path);
    for (port.number = 1; port.number <= attributes.phys_port_cnt; ++port.number) examine_port(context.get(), port);
  }

  void examine_port(ibv_context* context, RdmaPort port) {
    if (!filter_.allows(port.device, port.number)) return append_listed(unselected_, printable(port.name()));
    try {
      PortState state = query_port(context, port.number);
      if (!state.active()) {
        bool linked = state.attributes.state > IBV_PORT_DOWN;
        return reject(port.name(), linked ? "is not active; check the subnet manager" : "is down; check its link");
      }
      saw_active_ = true;
      PortAddress address = query_address(context, port.number, state, settings_);
      GpuDirect gpu = probe_gpu_direct(context);
      port.infiniband = state.infiniband();
      port.speed_mbps = state.speed_mbps;
      port.takes_gpu_memory = gpu.peer_memory || gpu.dma_buffers;
      port.takes_dma_buffers = gpu.dma_buffers;
      port.takes_peer_memory = gpu.peer_memory;
      log(LogLevel::kInfo, "RDMA port {}", describe(port, address));
      ports_.push_back(port);
    } catch (const Error& error) {
      reject(port.name(), error.what());
    }
  }

  const RdmaSettings& settings_;
  PortFilter filter_;
  std::vector<RdmaPort> ports_;
  std::string flaws_;       // of the selected devices and ports
  std::string unselected_;  // their names
  bool saw_active_ = false;
};

}  // namespace

std::vector<RdmaPort> find_rdma_ports(const RdmaSettings& settings, std::string& why_none) {
  if (settings.disabled) {
    why_none = kRdmaIsDisabled;
    return {};
  }
  Survey survey(settings);
  std::vector<RdmaPort> ports = survey.ports();
  why_none = ports.empty() ? survey.why_none() : "";
  if (ports.empty()) {
    static std::atomic<bool> warned{false};
    bool warn = survey.saw_active_port() && !warned.exchange(true);
    log(warn ? LogLevel::kWarn : LogLevel::kInfo, "no RDMA port is usable: {}", why_none);
  } else if (!survey.flaws().empty()) {
    log(LogLevel::kInfo, "some RDMA ports are left out: {}", survey.flaws());
  }
  std::ranges::sort(ports, {}, [](const RdmaPort& port) {
    return std::tuple(port.pci_path.empty(), bus_id_of(port.pci_path), port.device, port.number);
  });
  return ports;
}

VerbsOwner<ibv_context> open_rdma_device(const std::string& name) {
  DeviceList list;
  for (ibv_device* device : list.devices()) {
    if (name != device->name) continue;
    VerbsOwner<ibv_context> context(Ibverbs::get().open_device(device));
    if (!context) fail_system("open the RDMA device " + printable(name));
    return context;
  }
  fail(Fault::kSystem, "the RDMA device {} is gone", printable(name));
}

PortAddress address_of(ibv_context* context, const RdmaPort& port, const RdmaSettings& settings) {
  try {
    PortState state = query_port(context, port.number);
    if (state.active()) return query_address(context, port.number, state, settings);
  } catch (const Error& error) {
    log(LogLevel::kDebug, "{} {}", port.name(), error.what());
  }
  return {};
}

std::vector<std::string> active_rdma_devices(const std::string& root, std::string_view selection) {
  // A container sees its host's ports in sysfs, even if it was given no device file to use them by.
  auto usable = [&](const std::string& file) {
    return file.starts_with("uverbs") && access(text("{}/dev/infiniband/{}", root, file).c_str(), R_OK | W_OK) == 0;
  };
  if (std::ranges::none_of(list_folder(root + "/dev/infiniband"), usable)) return {};
  return active_in_sysfs(root + "/sys/class/infiniband", PortFilter(selection));
}

}  // namespace sennit::net
