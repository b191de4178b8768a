#include "net/topology/hwloc_map.h"

#include <dlfcn.h>

#include "base/error.h"

namespace sennit::net {
namespace {

// Never closed: hwloc's own plugins may outlive a topology.
void* open_library(const std::string& name) {
  void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail(Fault::kSystem, "{}; install hwloc 2.1 or later", dlerror());
  return library;
}

}  // namespace

void* HwlocApi::find_symbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) fail(Fault::kSystem, "libhwloc has no {}; install hwloc 2.1 or later", name);
  return symbol;
}

HwlocMap::HwlocMap(const std::string& xml, const std::string& library_name) : HwlocApi{open_library(library_name)} {
  hwloc_topology_t created = nullptr;
  if (topology_init(&created) != 0) fail_system("start hwloc");
  topology_ = {created, topology_destroy};
  keep_discovery_cheap();
  // Disallowed nodes are kept, or a NIC beside one would seem to be near another.
  unsigned long flags = HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED;
  topology_set_flags(created, xml.empty() ? flags : flags | HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM);
  if (xml.empty()) {
    if (topology_load(created) != 0) fail_system("load the topology");
  } else if (topology_set_xmlbuffer(created, xml.c_str(), static_cast<int>(xml.size() + 1)) != 0 ||
             topology_load(created) != 0) {
    fail(Fault::kInvalidArgument, "hwloc cannot read it (HWLOC_XML_VERBOSE=1 may say why)");
  }
}

// x86 moves the calling thread from core to core, and the others start GPU runtimes or call X servers. Linux's own
// component finds all that is needed.
void HwlocMap::keep_discovery_cheap() const {
  for (const char* component : {"x86", "pci", "cuda", "nvml", "rsmi", "levelzero", "opencl", "gl"}) {
    topology_set_components(topology(), HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  topology_set_all_types_filter(topology(), HWLOC_TYPE_FILTER_KEEP_NONE);
  topology_set_type_filter(topology(), HWLOC_OBJ_GROUP, HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
  topology_set_type_filter(topology(), HWLOC_OBJ_PACKAGE, HWLOC_TYPE_FILTER_KEEP_ALL);
  for (hwloc_obj_type_t type : {HWLOC_OBJ_BRIDGE, HWLOC_OBJ_PCI_DEVICE, HWLOC_OBJ_OS_DEVICE}) {
    topology_set_type_filter(topology(), type, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  }
}

}  // namespace sennit::net
