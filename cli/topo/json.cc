// The layout for programs. docs/topology.md lists the keys.
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/topo/layout.h"
#include "net/topology/system_files.h"

namespace sennit::cli {
namespace {

using Json = nlohmann::ordered_json;

Json number_or_null(int number) { return number >= 0 ? Json(number) : Json(); }
Json speed_or_null(int mbps) { return mbps > 0 ? Json(mbps) : Json(); }
Json text_or_null(const std::string& words) { return words.empty() ? Json() : Json(words); }

template <class Range, class Convert>
Json list_of(const Range& items, Convert convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

Json located(Json object, const std::string& bus_id, const net::Location& location) {
  object["bus_id"] = text_or_null(bus_id);
  object["package"] = number_or_null(location.package);
  object["numa_node"] = number_or_null(location.numa_node);
  object["switches"] = location.switches;
  return object;
}

Json gpu_entry(const Layout& layout, const net::PciFunction& gpu) {
  Json distances = Json::object();
  auto add = [&](const std::string& name, const net::Location& location) {
    distances[name] = net::name_of(net::distance_between(gpu.location, location));
  };
  for (const net::RdmaPort& port : layout.host.rdma_ports) add(port.name(), layout.machine.locate(port));
  for (const net::Nic& nic : layout.host.nics) add(nic.name, layout.machine.locate(nic));
  Json entry = located(Json::object(), gpu.bus_id, gpu.location);
  entry["distances"] = distances;
  return entry;
}

Json port_entry(const Layout& layout, const net::RdmaPort& port) {
  return located({{"name", port.name()},
                  {"link", port.infiniband ? "InfiniBand" : "RoCE"},
                  {"speed_mbps", speed_or_null(port.speed_mbps)},
                  {"gpu_direct", port.takes_gpu_memory}},
                 net::bus_id_of(port.pci_path), layout.machine.locate(port));
}

Json interface_entry(const Layout& layout, const net::Nic& nic) {
  return located({{"name", nic.name}, {"speed_mbps", speed_or_null(nic.speed_mbps)}}, net::bus_id_of(nic.pci_path),
                 layout.machine.locate(nic));
}

Json rank_entry(const Layout& layout, const Layout::Rank& rank) {
  auto rail = [&](size_t port) {
    return Json{{"port", layout.host.rdma_ports[port].name()},
                {"distance", net::name_of(layout.distance(rank.seat, port))}};
  };
  return {{"gpu", number_or_null(rank.seat.gpu)},
          {"numa_nodes", rank.seat.numa_nodes()},
          {"rails", list_of(rank.share.own, rail)},
          {"spares", list_of(rank.share.spares, rail)}};
}

Json device_entry(const Layout& layout, const Layout::Device& device) {
  auto name = [&](size_t port) { return layout.host.rdma_ports[port].name(); };
  const plugin::Device& told = device.properties;
  return {{"name", told.name},
          {"pci_path", text_or_null(told.pci_path)},
          {"guid", text("{:#018x}", told.guid)},
          {"port", told.port},
          {"speed_mbps", told.speed_mbps},
          {"memory", memory_kinds(told)},
          {"rails", list_of(device.share.own, name)},
          {"spares", list_of(device.share.spares, name)}};
}

}  // namespace

std::string as_json(const Layout& layout) {
  auto entries = [&](const auto& items, auto entry) {
    return list_of(items, [&](const auto& item) { return entry(layout, item); });
  };
  auto node_entry = [](const net::Location& node) {
    return Json{{"number", node.numa_node}, {"package", number_or_null(node.package)}};
  };
  Json nccl = {{"gpu_direct", layout.offer.gpu_direct},
               {"collnet", layout.offer.collnet},
               {"devices", entries(layout.devices, device_entry)}};
  Json all = {{"machine", layout.host.name},
              {"numa_nodes", list_of(layout.machine.numa_nodes, node_entry)},
              {"gpus", entries(layout.machine.gpus, gpu_entry)},
              {"rdma_ports", entries(layout.host.rdma_ports, port_entry)},
              {"interfaces", entries(layout.host.nics, interface_entry)},
              {"ranks", entries(layout.ranks, rank_entry)},
              {"nccl", nccl},
              {"notes", layout.notes}};
  return all.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace sennit::cli
