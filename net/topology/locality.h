#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

namespace sennit::net {

// hwloc's map of the machine. libhwloc is opened at run time; without it nothing is found and nothing is bound.
// All methods may be called from any thread.
class Locality {
 public:
  struct Source {
    std::string library = "libhwloc.so.15";
    std::string xml_file;  // describes this machine in place of discovery
  };

  struct PciPlace {
    std::string bus_id;  // such as 0000:3b:00.0
    int numa_node = -1;  // -1 if the device is equally near to several
  };

  explicit Locality(const Source& source);
  Locality(const Locality&) = delete;
  Locality& operator=(const Locality&) = delete;
  ~Locality();

  // Loaded on first use, and kept until the process ends.
  static const Locality& of_this_machine();

  std::optional<PciPlace> find_interface(const std::string& name) const;
  void bind_thread(int numa_node) const;
  void bind_memory(void* address, size_t bytes, int numa_node) const;

 private:
  class Hwloc;
  std::unique_ptr<Hwloc> hwloc_;
};

}  // namespace sennit::net
