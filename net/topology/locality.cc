#include "net/topology/locality.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "net/topology/machine_reader.h"

namespace sennit::net {
namespace {

hwloc_obj_t find_node(const HwlocMap& map, int number) {
  hwloc_obj_t node = map.first_at(HWLOC_TYPE_DEPTH_NUMANODE);
  while (node != nullptr && static_cast<int>(node->os_index) != number) node = node->next_cousin;
  return node;
}

}  // namespace

Locality::Locality(const Source& source) {
  try {
    machine_ = read_machine(hwloc_.emplace(source.xml, source.library));
  } catch (const Error& error) {
    log(LogLevel::kInfo, "ranks, threads and buffers are not placed near their NICs, for want of hwloc: {}",
        error.what());
  }
}

const Locality& Locality::of_this_machine() {
  static const Locality* const instance = new Locality(Source{});
  return *instance;
}

std::optional<Locality::PciPlace> Locality::find_interface(const std::string& name) const {
  for (const PciFunction& card : machine_.cards) {
    if (std::ranges::count(card.interfaces, name) > 0) return PciPlace{card.bus_id, card.location.numa_node};
  }
  return std::nullopt;
}

void Locality::bind_thread(int numa_node) const {
  hwloc_obj_t node = hwloc_ ? find_node(*hwloc_, numa_node) : nullptr;
  if (node == nullptr) return;
  std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> cores(hwloc_->bitmap_alloc(), hwloc_->bitmap_free);
  if (!cores || hwloc_->get_cpubind(hwloc_->topology(), cores.get(), HWLOC_CPUBIND_THREAD) != 0) return;
  hwloc_->bitmap_and(cores.get(), cores.get(), node->cpuset);
  if (hwloc_->bitmap_weight(cores.get()) <= 0) return;
  if (hwloc_->set_cpubind(hwloc_->topology(), cores.get(), HWLOC_CPUBIND_THREAD) != 0) {
    log(LogLevel::kDebug, "cannot bind a thread to NUMA node {}: {}", numa_node, describe_errno(errno));
  }
}

void Locality::bind_memory(void* address, size_t bytes, int numa_node) const {
  hwloc_obj_t node = hwloc_ ? find_node(*hwloc_, numa_node) : nullptr;
  if (node == nullptr) return;
  // Without HWLOC_MEMBIND_STRICT this is a preference: a full node does not fail the allocation.
  if (hwloc_->set_area_membind(hwloc_->topology(), address, bytes, node->nodeset, HWLOC_MEMBIND_BIND,
                               HWLOC_MEMBIND_BYNODESET) != 0) {
    log(LogLevel::kDebug, "cannot bind memory to NUMA node {}: {}", numa_node, describe_errno(errno));
  }
}

}  // namespace sennit::net
