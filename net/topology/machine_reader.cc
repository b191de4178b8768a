#include "net/topology/machine_reader.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>

#include "base/error.h"
#include "net/topology/hwloc_map.h"

namespace sennit::net {
namespace {

constexpr unsigned kNvidia = 0x10de;
constexpr unsigned kAmazon = 0x1d0f;  // its RDMA devices are EFA, without reliable connections
constexpr unsigned kDisplayClass = 0x03;
constexpr unsigned kNetworkClass = 0x02;
constexpr int kMostPortNumber = 8;
constexpr size_t kMostFileBytes = 64 << 20;

std::string bus_id(const hwloc_obj_attr_u::hwloc_pcidev_attr_s& pci) {
  return text("{:04x}:{:02x}:{:02x}.{:x}", pci.domain, pci.bus, pci.dev, pci.func);
}

std::string info_of(const hwloc_obj& object, const std::string& name) {
  for (unsigned index = 0; index < object.infos_count; ++index) {
    if (name == object.infos[index].name) return object.infos[index].value;
  }
  return "";
}

int package_above(const hwloc_obj* object) {
  while (object != nullptr && object->type != HWLOC_OBJ_PACKAGE) object = object->parent;
  return object != nullptr ? static_cast<int>(object->logical_index) : -1;
}

// Memory on a GPU, on CXL or beside a node's DRAM is a node too, but no rank runs there.
std::vector<Location> nodes_with_cores(const HwlocMap& map) {
  std::vector<Location> nodes;
  std::vector<hwloc_obj_t> kept;
  for (hwloc_obj_t node = map.first_at(HWLOC_TYPE_DEPTH_NUMANODE); node != nullptr; node = node->next_cousin) {
    auto shares_cores = [&](hwloc_obj_t other) { return map.bitmap_intersects(node->cpuset, other->cpuset) != 0; };
    if (map.bitmap_weight(node->cpuset) == 0 || std::ranges::any_of(kept, shares_cores)) continue;
    kept.push_back(node);
    nodes.push_back({package_above(node), static_cast<int>(node->os_index)});
  }
  return nodes;
}

Location location_of(const HwlocMap& map, const hwloc_obj& function, const std::vector<Location>& nodes) {
  Location location;
  const hwloc_obj* above = function.parent;
  // A switch is two bridges, a downstream port below an upstream one. The odd bridge at the top is the CPU's root port.
  for (int step = 1; above->nodeset == nullptr; above = above->parent, ++step) {
    if (step % 2 == 0 && above->type == HWLOC_OBJ_BRIDGE && above->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI) {
      location.switches.insert(location.switches.begin(), bus_id(above->attr->bridge.upstream.pci));
    }
  }
  location.package = package_above(above);
  auto near = [&](const Location& node) { return map.bitmap_isset(above->nodeset, node.numa_node) != 0; };
  if (std::ranges::count_if(nodes, near) == 1) {
    const Location& node = *std::ranges::find_if(nodes, near);
    location.package = node.package;
    location.numa_node = node.numa_node;
  }
  return location;
}

// hwloc writes a GUID as four groups of digits, with colons.
uint64_t parse_guid(std::string digits) {
  std::erase(digits, ':');
  uint64_t guid = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), guid, 16);
  return guid;
}

void add_ports(PciFunction& card, const hwloc_obj& device) {
  RdmaPort port;
  port.device = device.name;
  port.speed_mbps = card.link_mbps;
  port.pci_path = card.pci_path();
  port.numa_node = card.location.numa_node;
  port.guid = parse_guid(info_of(device, "SysImageGUID"));
  for (port.number = 1; port.number <= kMostPortNumber; ++port.number) {
    std::string state = info_of(device, text("Port{}State", port.number));
    std::string lid = info_of(device, text("Port{}LID", port.number));
    port.infiniband = !lid.empty() && lid != "0x0";
    // A description that says nothing of ports is taken to have one that works.
    if (state == "4" || (state.empty() && port.number == 1)) card.rdma_ports.push_back(port);
  }
}

void add_devices(PciFunction& card, const hwloc_obj& function) {
  for (const hwloc_obj* device = function.io_first_child; device != nullptr; device = device->next_sibling) {
    if (device->type != HWLOC_OBJ_OS_DEVICE || device->name == nullptr) continue;
    hwloc_obj_osdev_type_t type = device->attr->osdev.type;
    if (type == HWLOC_OBJ_OSDEV_NETWORK) card.interfaces.emplace_back(device->name);
    if (type == HWLOC_OBJ_OSDEV_OPENFABRICS && function.attr->pcidev.vendor_id != kAmazon) add_ports(card, *device);
  }
}

// hwloc counts in GB/s.
int link_mbps_of(float speed) { return speed > 0 && speed < 1000 ? static_cast<int>(speed * 8) * 1000 : 0; }

std::string read_description(const std::string& path) {
  std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  std::string xml;
  std::array<char, 1 << 16> buffer{};
  while (file && xml.size() <= kMostFileBytes) {
    size_t count = std::fread(buffer.data(), 1, buffer.size(), file.get());
    xml.append(buffer.data(), count);
    if (count < buffer.size()) break;
  }
  if (!file || std::ferror(file.get()) != 0) fail(Fault::kInvalidArgument, "{}", describe_errno(errno));
  if (xml.size() > kMostFileBytes) fail(Fault::kInvalidArgument, "it is larger than {} MiB", kMostFileBytes >> 20);
  if (xml.starts_with("\xff\xfe") || xml.starts_with("\xfe\xff")) {
    fail(Fault::kInvalidArgument, "it is UTF-16, not UTF-8 (iconv -f UTF-16 -t UTF-8 converts it)");
  }
  // hwloc's own parser, which serves where its libxml2 plugin is absent, takes neither of these.
  xml.erase(0, xml.find_first_not_of("\xef\xbb\xbf \t\r\n"));
  std::erase(xml, '\r');
  if (xml.empty()) fail(Fault::kInvalidArgument, "it is empty");
  if (xml.find("<topology") == std::string::npos) {
    bool nccl = xml.find("<system") != std::string::npos;
    fail(Fault::kInvalidArgument, "it is {}not hwloc's XML", nccl ? "NCCL's topology file, " : "");
  }
  if (xml.find("</topology>") == std::string::npos) fail(Fault::kInvalidArgument, "it ends before </topology>");
  return xml;
}

// hwloc trusts a description, and follows a null pointer where an object lacks one of its sets.
bool crashes_hwloc(const std::string& xml) {
  pid_t child = fork();
  if (child == 0) {
    rlimit no_core_file{};
    setrlimit(RLIMIT_CORE, &no_core_file);
    close(STDERR_FILENO);
    try {
      read_machine(HwlocMap(xml));
    } catch (const Error&) {
      _exit(1);
    }
    _exit(0);
  }
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child && WIFSIGNALED(status);
}

}  // namespace

Machine read_machine(const HwlocMap& map) {
  Machine machine;
  machine.numa_nodes = nodes_with_cores(map);
  for (hwloc_obj_t object = map.first_at(HWLOC_TYPE_DEPTH_PCI_DEVICE); object != nullptr;
       object = object->next_cousin) {
    const auto& pci = object->attr->pcidev;
    PciFunction function{bus_id(pci), location_of(map, *object, machine.numa_nodes), link_mbps_of(pci.linkspeed)};
    add_devices(function, *object);
    unsigned base_class = pci.class_id >> 8;
    if (base_class == kDisplayClass && pci.vendor_id == kNvidia) {
      machine.gpus.push_back(function);
    } else if (base_class == kNetworkClass || !function.interfaces.empty() || !function.rdma_ports.empty()) {
      machine.cards.push_back(function);
    }
  }
  std::ranges::stable_sort(machine.gpus, {}, &PciFunction::bus_id);
  std::ranges::stable_sort(machine.cards, {}, &PciFunction::bus_id);
  return machine;
}

Machine read_machine_file(const std::string& path) {
  try {
    std::string xml = read_description(path);
    if (crashes_hwloc(xml)) fail(Fault::kInvalidArgument, "it crashes hwloc, as an object without all its sets does");
    return read_machine(HwlocMap(xml));
  } catch (const Error& error) {
    if (error.fault() != Fault::kInvalidArgument) throw;
    fail(Fault::kInvalidArgument, "cannot use '{}': {}; lstopo --of xml FILE writes a machine's description",
         printable(path), error.what());
  }
}

}  // namespace sennit::net
