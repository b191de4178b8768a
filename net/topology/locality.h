#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "net/topology/hwloc_map.h"
#include "net/topology/machine.h"

namespace sennit::net {

// hwloc's map of the machine. libhwloc is opened at run time; without it nothing is found and nothing is bound.
// All methods may be called from any thread.
class Locality {
 public:
  struct Source {
    std::string library = HwlocMap::kLibrary;
    std::string xml;  // describes this machine in place of discovery
  };

  struct PciPlace {
    std::string bus_id;  // such as 0000:3b:00.0
    int numa_node = -1;  // -1 if the device is equally near to several
  };

  explicit Locality(const Source& source);

  // Loaded on first use, and kept until the process ends.
  static const Locality& of_this_machine();

  const Machine& machine() const { return machine_; }
  std::optional<PciPlace> find_interface(const std::string& name) const;
  void bind_thread(int numa_node) const;
  void bind_memory(void* address, size_t bytes, int numa_node) const;

 private:
  std::optional<HwlocMap> hwloc_;
  Machine machine_;
};

}  // namespace sennit::net
