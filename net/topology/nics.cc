#include "net/topology/nics.h"

#include <net/if.h>

#include <algorithm>
#include <array>
#include <climits>
#include <tuple>

#include "base/log.h"
#include "base/split.h"
#include "net/topology/system_files.h"

namespace sennit::net {
namespace {

// What stands behind an interface, best first.
enum class Backing : uint8_t { kDevice, kVirtualLink, kDoubtful, kLoopback };
constexpr std::array kBackingNames = {"a device", "a virtual link", "a bridge, dummy or tunnel with no device",
                                      "loopback"};

// Linux stacks bonds, VLANs and bridges no deeper than this.
constexpr int kMostLayers = 8;

struct Candidate {
  Nic nic;
  Backing backing = Backing::kDoubtful;
  bool default_route = false;

  // A virtual interface's speed is made up, so there the default route says more.
  auto order() const {
    bool by_route = backing != Backing::kDevice && default_route;
    return std::tuple(backing, !by_route, -nic.speed_mbps, !default_route, nic.pci_path.empty());
  }
};

std::string folder_of(const std::string& root, const std::string& name) { return root + "/sys/class/net/" + name; }

bool has_entry(const std::string& folder, const char* entry) { return !resolve_path(folder + "/" + entry).empty(); }

int speed_of(const std::string& folder) {
  int64_t speed = read_integer(folder + "/speed").value_or(0);
  return speed > 0 && speed <= INT_MAX ? static_cast<int>(speed) : 0;
}

// The interface itself, or the first one below it, that has a device. Empty if there is none.
std::string interface_with_device(const std::string& root, const std::string& name) {
  constexpr std::string_view kLower = "lower_";
  std::vector<std::string> layer = {name};
  for (int depth = 0; depth <= kMostLayers; ++depth) {
    std::vector<std::string> below;
    for (const std::string& member : layer) {
      std::string folder = folder_of(root, member);
      if (has_entry(folder, "device")) return member;
      for (const std::string& entry : list_folder(folder)) {
        if (entry.starts_with(kLower)) below.push_back(entry.substr(kLower.size()));
      }
    }
    layer = std::move(below);
  }
  return "";
}

void locate(Nic& nic, const std::string& root, const std::string& carrier, const Locality& locality) {
  if (std::optional<Locality::PciPlace> place = locality.find_interface(carrier)) {
    nic.pci_path = resolve_path(root + "/sys/bus/pci/devices/" + place->bus_id);
    nic.numa_node = place->numa_node;
  }
  if (!nic.pci_path.empty()) return;
  nic.pci_path = nearest_pci_function(resolve_path(folder_of(root, carrier) + "/device"));
  if (!nic.pci_path.empty()) nic.numa_node = numa_node_of(nic.pci_path);
}

Backing backing_of(const InterfaceAddress& entry, const std::string& root) {
  if (entry.address.is_loopback()) return Backing::kLoopback;
  if (!interface_with_device(root, entry.interface()).empty()) return Backing::kDevice;
  std::string folder = folder_of(root, entry.interface());
  bool no_neighbours = (entry.flags & (IFF_NOARP | IFF_POINTOPOINT | IFF_LOOPBACK)) != 0;
  bool doubtful = no_neighbours || has_entry(folder, "bridge") || has_entry(folder, "tun_flags");
  return doubtful ? Backing::kDoubtful : Backing::kVirtualLink;
}

void examine(Candidate& candidate, const std::string& root, const std::function<const Locality&()>& locality) {
  Nic& nic = candidate.nic;
  std::string folder = folder_of(root, nic.name);
  std::string carrier = interface_with_device(root, nic.name);
  nic.speed_mbps = speed_of(folder);
  nic.doubtful = candidate.backing == Backing::kDoubtful;
  if (carrier.empty()) return;
  // A bridge reports its fastest port, which may be a container's veth.
  if (nic.speed_mbps == 0 || has_entry(folder, "bridge")) nic.speed_mbps = speed_of(folder_of(root, carrier));
  locate(nic, root, carrier, locality());
}

std::vector<std::string> interfaces_with_default_route(const std::string& root) {
  std::vector<std::string> names;
  for (const std::string& line : read_lines(root + "/proc/net/route")) {
    std::vector<std::string> fields = split(line, " \t");  // the interface is first, the mask eighth
    if (fields.size() >= 8 && fields[7] == "00000000") names.push_back(fields[0]);
  }
  for (const std::string& line : read_lines(root + "/proc/net/ipv6_route")) {
    std::vector<std::string> fields = split(line, " \t");  // the prefix length is second, the interface tenth
    // Routes that reject are listed under lo.
    if (fields.size() >= 10 && fields[1] == "00" && fields[9] != "lo") names.push_back(fields[9]);
  }
  return names;
}

// A routable address on lo, as hosts in routed fabrics have, makes a NIC apart from loopback.
std::vector<Candidate> group_by_interface(std::span<const InterfaceAddress> addresses, const std::string& root) {
  std::vector<Candidate> candidates;
  for (const InterfaceAddress& entry : addresses) {
    auto found = std::ranges::find_if(candidates, [&](const Candidate& candidate) {
      return candidate.nic.name == entry.interface() && candidate.nic.loopback == entry.address.is_loopback();
    });
    Candidate& candidate = found != candidates.end() ? *found : candidates.emplace_back();
    candidate.nic.name = entry.interface();
    candidate.nic.loopback = entry.address.is_loopback();
    candidate.nic.addresses.push_back(entry.address);
    candidate.backing = backing_of(entry, root);
  }
  return candidates;
}

std::string describe(const Candidate& candidate) {
  const Nic& nic = candidate.nic;
  std::string facts;
  for (const IpAddress& address : nic.addresses) append_listed(facts, address.to_string());
  append_listed(facts, kBackingNames.at(static_cast<size_t>(candidate.backing)));
  if (!nic.pci_path.empty()) append_listed(facts, "PCI " + bus_id_of(nic.pci_path));
  if (nic.numa_node >= 0) append_listed(facts, text("NUMA node {}", nic.numa_node));
  if (nic.speed_mbps > 0) append_listed(facts, text("{} Mbit/s", nic.speed_mbps));
  if (candidate.default_route) append_listed(facts, "default route");
  return text("{} ({})", nic.name, facts);
}

}  // namespace

std::vector<Nic> rank_nics(std::span<const InterfaceAddress> addresses, const std::string& root,
                           const std::function<const Locality&()>& locality) {
  std::vector<Candidate> candidates = group_by_interface(addresses, root);
  std::vector<std::string> routed = interfaces_with_default_route(root);
  for (Candidate& candidate : candidates) {
    examine(candidate, root, locality);
    candidate.default_route = std::ranges::find(routed, candidate.nic.name) != routed.end();
  }
  std::ranges::stable_sort(candidates, {}, &Candidate::order);
  std::vector<Nic> nics;
  std::string summary;
  for (const Candidate& candidate : candidates) {
    append_listed(summary, describe(candidate), "; ");
    nics.push_back(candidate.nic);
  }
  log(LogLevel::kInfo, "interfaces, best first: {}", summary);
  return nics;
}

std::string interface_to_wait_for(std::span<const InterfaceAddress> addresses, const std::string& root) {
  std::string down;
  for (const InterfaceAddress& entry : addresses) {
    if (backing_of(entry, root) >= Backing::kDoubtful) continue;
    if (entry.running()) return "";
    down = entry.interface();
  }
  return down;
}

}  // namespace sennit::net
