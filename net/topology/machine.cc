#include "net/topology/machine.h"

#include <algorithm>
#include <array>

#include "net/topology/system_files.h"

namespace sennit::net {

Distance distance_between(const Location& one, const Location& other) {
  if (!one.switches.empty() && !other.switches.empty() && one.switches.front() == other.switches.front()) {
    return one.switches.back() == other.switches.back() ? Distance::kOneSwitch : Distance::kSwitches;
  }
  auto known_to_differ = [](int left, int right) { return left >= 0 && right >= 0 && left != right; };
  if (known_to_differ(one.package, other.package)) return Distance::kOtherPackage;
  return known_to_differ(one.numa_node, other.numa_node) ? Distance::kOtherNode : Distance::kHostBridge;
}

std::string_view name_of(Distance distance) {
  constexpr std::array kNames = {"PIX", "PXB", "PHB", "SYS", "SYS"};
  return kNames.at(static_cast<size_t>(distance));
}

Location Machine::locate(const std::string& pci_path, int numa_node) const {
  auto card = std::ranges::find(cards, bus_id_of(pci_path), &PciFunction::bus_id);
  if (card != cards.end()) return card->location;
  auto node = std::ranges::find(numa_nodes, numa_node, &Location::numa_node);
  return node != numa_nodes.end() ? *node : Location{.numa_node = numa_node};
}

}  // namespace sennit::net
