#include "net/topology/locality.h"

#include <dlfcn.h>
#include <hwloc.h>

#include "base/error.h"
#include "base/log.h"

namespace sennit::net {
namespace {

// Never closed: hwloc's own plugins may outlive a topology.
void* open_library(const std::string& name) {
  void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail(Fault::kSystem, "{}", dlerror());
  return library;
}

void* find_symbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) fail(Fault::kSystem, "the library has no {}, so it is older than 2.1", name);
  return symbol;
}

// The functions in use, each named as in hwloc.h without the prefix.
struct Api {
  void* library;
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name to declare
#define SENNIT_HWLOC(name) \
  decltype(&hwloc_##name) name = reinterpret_cast<decltype(&hwloc_##name)>(find_symbol(library, "hwloc_" #name))
  // NOLINTEND(bugprone-macro-parentheses)
  SENNIT_HWLOC(topology_init);
  SENNIT_HWLOC(topology_destroy);
  SENNIT_HWLOC(topology_set_components);
  SENNIT_HWLOC(topology_set_flags);
  SENNIT_HWLOC(topology_set_all_types_filter);
  SENNIT_HWLOC(topology_set_type_filter);
  SENNIT_HWLOC(topology_set_xml);
  SENNIT_HWLOC(topology_load);
  SENNIT_HWLOC(get_obj_by_depth);
  SENNIT_HWLOC(get_cpubind);
  SENNIT_HWLOC(set_cpubind);
  SENNIT_HWLOC(set_area_membind);
  SENNIT_HWLOC(bitmap_alloc);
  SENNIT_HWLOC(bitmap_free);
  SENNIT_HWLOC(bitmap_and);
  SENNIT_HWLOC(bitmap_first);
  SENNIT_HWLOC(bitmap_weight);
#undef SENNIT_HWLOC
};

}  // namespace

class Locality::Hwloc : public Api {
 public:
  explicit Hwloc(const Source& source) : Api{open_library(source.library)} {
    hwloc_topology_t created = nullptr;
    if (topology_init(&created) != 0) fail_system("start hwloc");
    topology_ = {created, topology_destroy};
    keep_discovery_cheap();
    // Disallowed nodes are kept, or a NIC beside one would seem to be near another.
    unsigned long flags = HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED;
    if (!source.xml_file.empty()) {
      if (topology_set_xml(created, source.xml_file.c_str()) != 0) fail_system("read " + source.xml_file);
      flags |= HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM;
    }
    topology_set_flags(created, flags);
    if (topology_load(created) != 0) fail_system("load the topology");
  }

  hwloc_topology_t topology() const { return topology_.get(); }

  template <class Predicate>
  hwloc_obj_t find(int depth, Predicate wanted) const {
    hwloc_obj_t object = get_obj_by_depth(topology(), depth, 0);
    while (object != nullptr && !wanted(*object)) object = object->next_cousin;
    return object;
  }

  hwloc_obj_t find_node(int number) const {
    return find(HWLOC_TYPE_DEPTH_NUMANODE,
                [&](const hwloc_obj& node) { return static_cast<int>(node.os_index) == number; });
  }

 private:
  // x86 moves the calling thread from core to core, and the others start GPU runtimes or call X servers. Linux's own
  // component finds all that is needed.
  void keep_discovery_cheap() const {
    for (const char* component : {"x86", "pci", "cuda", "nvml", "rsmi", "levelzero", "opencl", "gl"}) {
      topology_set_components(topology(), HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
    }
    topology_set_all_types_filter(topology(), HWLOC_TYPE_FILTER_KEEP_NONE);
    topology_set_type_filter(topology(), HWLOC_OBJ_GROUP, HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
    topology_set_type_filter(topology(), HWLOC_OBJ_PACKAGE, HWLOC_TYPE_FILTER_KEEP_ALL);
    topology_set_type_filter(topology(), HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    topology_set_type_filter(topology(), HWLOC_OBJ_OS_DEVICE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  }

  std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> topology_{nullptr, nullptr};
};

Locality::Locality(const Source& source) {
  try {
    hwloc_ = std::make_unique<Hwloc>(source);
  } catch (const Error& error) {
    log(LogLevel::kInfo, "threads and buffers are not placed near their NICs, for want of hwloc: {}", error.what());
  }
}

Locality::~Locality() = default;

const Locality& Locality::of_this_machine() {
  static const Locality* const instance = new Locality(Source{});
  return *instance;
}

std::optional<Locality::PciPlace> Locality::find_interface(const std::string& name) const {
  if (!hwloc_) return std::nullopt;
  hwloc_obj_t interface = hwloc_->find(HWLOC_TYPE_DEPTH_OS_DEVICE, [&](const hwloc_obj& device) {
    return device.attr->osdev.type == HWLOC_OBJ_OSDEV_NETWORK && device.name != nullptr && name == device.name;
  });
  if (interface == nullptr || interface->parent->type != HWLOC_OBJ_PCI_DEVICE) return std::nullopt;
  const auto& pci = interface->parent->attr->pcidev;
  hwloc_obj_t home = interface->parent;
  while (home->nodeset == nullptr) home = home->parent;
  return PciPlace{text("{:04x}:{:02x}:{:02x}.{:x}", pci.domain, pci.bus, pci.dev, pci.func),
                  hwloc_->bitmap_weight(home->nodeset) == 1 ? hwloc_->bitmap_first(home->nodeset) : -1};
}

void Locality::bind_thread(int numa_node) const {
  hwloc_obj_t node = hwloc_ ? hwloc_->find_node(numa_node) : nullptr;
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
  hwloc_obj_t node = hwloc_ ? hwloc_->find_node(numa_node) : nullptr;
  if (node == nullptr) return;
  // Without HWLOC_MEMBIND_STRICT this is a preference: a full node does not fail the allocation.
  if (hwloc_->set_area_membind(hwloc_->topology(), address, bytes, node->nodeset, HWLOC_MEMBIND_BIND,
                               HWLOC_MEMBIND_BYNODESET) != 0) {
    log(LogLevel::kDebug, "cannot bind memory to NUMA node {}: {}", numa_node, describe_errno(errno));
  }
}

}  // namespace sennit::net
