// The layout for people: the tree, then tables of distances, ranks and NCCL's devices.
#include <algorithm>

#include "base/split.h"
#include "base/text.h"
#include "cli/topo/layout.h"
#include "net/topology/system_files.h"

namespace sennit::cli {
namespace {

using Row = std::vector<std::string>;

struct Branch {
  std::string label;
  std::vector<Branch> children{};

  // The child of that label, which is added if it is new.
  Branch& operator[](const std::string& wanted) {
    auto found = std::ranges::find(children, wanted, &Branch::label);
    return found != children.end() ? *found : children.emplace_back(Branch{wanted});
  }

  Branch& at(const net::Location& location) {
    Branch* branch = this;
    if (location.package >= 0) branch = &(*branch)[text("package {}", location.package)];
    if (location.numa_node >= 0) branch = &(*branch)[text("NUMA node {}", location.numa_node)];
    for (const std::string& bus_id : location.switches) branch = &(*branch)["switch " + bus_id];
    return *branch;
  }
};

// NOLINTNEXTLINE(misc-no-recursion): as deep as the PCI tree
void draw(const Branch& branch, const std::string& indent, std::string& into) {
  for (const Branch& child : branch.children) {
    bool last = &child == &branch.children.back();
    into += text("{}{}{}\n", indent, last ? "└─ " : "├─ ", printable(child.label));
    draw(child, indent + (last ? "   " : "│  "), into);
  }
}

std::string speed_of(int mbps) { return mbps > 0 ? text("{:g} Gbit/s", mbps / 1000.0) : "speed unknown"; }

// ": rank 3" for the ranks that `picks`, or nothing.
template <class Predicate>
std::string ranks_that(const Layout& layout, Predicate picks) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(layout.ranks); ++rank) {
    if (picks(layout.ranks[rank])) ranks.push_back(rank);
  }
  return ranks.empty() ? "" : ": " + name_ranks(ranks);
}

std::string tree_of(const Layout& layout) {
  const net::Machine& machine = layout.machine;
  Branch root;
  for (const net::Location& node : machine.numa_nodes) root.at(node);
  for (int index = 0; index < std::ssize(machine.gpus); ++index) {
    std::string users = ranks_that(layout, [&](const Layout::Rank& rank) { return rank.seat.gpu == index; });
    root.at(machine.gpus[index].location)[text("GPU {} at {}{}", index, machine.gpus[index].bus_id, users)];
  }
  for (const net::PciFunction& card : machine.cards) root.at(card.location)["NIC at " + card.bus_id];
  auto card_of = [&](const auto& user) -> Branch& {
    return root.at(
        machine.locate(user))[user.pci_path.empty() ? "off the PCI bus" : "NIC at " + net::bus_id_of(user.pci_path)];
  };
  for (size_t index = 0; index < layout.host.rdma_ports.size(); ++index) {
    const net::RdmaPort& port = layout.host.rdma_ports[index];
    std::string users =
        ranks_that(layout, [&](const Layout::Rank& rank) { return std::ranges::count(rank.share.own, index) > 0; });
    card_of(port)[text("{}, {}, {}{}", port.name(), port.infiniband ? "InfiniBand" : "RoCE", speed_of(port.speed_mbps),
                       users)];
  }
  for (const net::Nic& nic : layout.host.nics) card_of(nic)[text("{}, TCP, {}", nic.name, speed_of(nic.speed_mbps))];
  std::string drawing = printable(layout.host.name) + "\n";
  draw(root, "", drawing);
  return drawing;
}

// The first row names the columns. A table without other rows or columns is left out.
std::string table(std::string_view title, std::vector<Row> rows) {
  if (rows.size() < 2 || rows.front().size() < 2) return "";
  std::vector<size_t> widths(rows.front().size());
  for (Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      row[column] = row[column].empty() ? "-" : printable(row[column]);
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string lines = text("\n{}\n", title);
  for (const Row& row : rows) {
    for (size_t column = 0; column + 1 < row.size(); ++column) lines += text("  {:{}}", row[column], widths[column]);
    lines += text("  {}\n", row.back());
  }
  return lines;
}

// From GPUs and NUMA nodes to the RDMA ports, or else to the interfaces.
std::string distances_of(const Layout& layout) {
  const net::Machine& machine = layout.machine;
  std::vector<Row> rows = {{"from"}};
  std::vector<net::Location> targets;
  auto add_target = [&](const std::string& name, const auto& user) {
    if (user.pci_path.empty()) return;
    rows.front().push_back(name);
    targets.push_back(machine.locate(user));
  };
  for (const net::RdmaPort& port : layout.host.rdma_ports) add_target(port.name(), port);
  if (layout.host.rdma_ports.empty()) {
    for (const net::Nic& nic : layout.host.nics) add_target(nic.name, nic);
  }
  auto add_row = [&](const std::string& name, const net::Location& from) {
    Row& row = rows.emplace_back(Row{name});
    for (const net::Location& to : targets) row.emplace_back(net::name_of(net::distance_between(from, to)));
  };
  for (size_t gpu = 0; gpu < machine.gpus.size(); ++gpu) add_row(text("GPU {}", gpu), machine.gpus[gpu].location);
  for (const net::Location& node : machine.numa_nodes) add_row(text("NUMA node {}", node.numa_node), node);
  return table("Distances (PIX: one switch, PXB: several, PHB: through the CPU, SYS: another NUMA node)", rows);
}

std::string names_of(const Layout& layout, const std::vector<size_t>& ports) {
  std::string names;
  for (size_t port : ports) append_listed(names, layout.host.rdma_ports[port].name(), " ");
  return names;
}

std::string name_of(const net::Seat& seat) {
  if (seat.gpu >= 0) return text("GPU {}", seat.gpu);
  std::string nodes;
  for (int node : seat.numa_nodes()) append_listed(nodes, std::to_string(node), ",");
  return nodes.empty() ? "" : "NUMA node " + nodes;
}

std::string ranks_of(const Layout& layout) {
  std::vector<Row> rows = {{"rank", "at", "rails", "spares"}};
  for (const Layout::Rank& rank : layout.ranks) {
    std::string rails = rank.share.own.empty() ? "TCP" : "";
    for (size_t port : rank.share.own) {
      std::string_view distance = net::name_of(layout.distance(rank.seat, port));
      append_listed(rails, text("{} ({})", layout.host.rdma_ports[port].name(), distance), " ");
    }
    rows.push_back({std::to_string(rows.size() - 1), name_of(rank.seat), rails, names_of(layout, rank.share.spares)});
  }
  return table("Ranks of the C API and the PyTorch backend", rows);
}

std::string devices_of(const Layout& layout) {
  std::vector<Row> rows = {{"device", "PCI", "GUID", "port", "speed", "memory", "rails"}};
  for (const Layout::Device& device : layout.devices) {
    const plugin::Device& told = device.properties;
    std::string memory;
    for (const std::string& kind : memory_kinds(told)) append_listed(memory, kind, ",");
    rows.push_back({told.name, net::bus_id_of(told.pci_path), text("{:#018x}", told.guid), std::to_string(told.port),
                    speed_of(told.speed_mbps), memory,
                    device.share.own.empty() ? "TCP" : names_of(layout, device.share.own)});
  }
  auto with = [](bool offered) { return offered ? "with" : "without"; };
  return table(text("What NCCL is told when sennit is its net: {} GPUDirect, {} CollNet", with(layout.offer.gpu_direct),
                    with(layout.offer.collnet)),
               rows);
}

}  // namespace

std::string as_drawing(const Layout& layout) {
  std::string drawing = tree_of(layout) + distances_of(layout) + ranks_of(layout) + devices_of(layout);
  if (!layout.notes.empty()) drawing += "\n";
  for (const std::string& note : layout.notes) drawing += printable(note) + ".\n";
  return drawing;
}

}  // namespace sennit::cli
