#pragma once

#include <hwloc.h>

#include <memory>
#include <string>

namespace sennit::net {

// The functions of libhwloc that are in use, each named as in hwloc.h without the prefix.
struct HwlocApi {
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
  SENNIT_HWLOC(topology_set_xmlbuffer);
  SENNIT_HWLOC(topology_load);
  SENNIT_HWLOC(get_obj_by_depth);
  SENNIT_HWLOC(get_cpubind);
  SENNIT_HWLOC(set_cpubind);
  SENNIT_HWLOC(set_area_membind);
  SENNIT_HWLOC(bitmap_alloc);
  SENNIT_HWLOC(bitmap_free);
  SENNIT_HWLOC(bitmap_and);
  SENNIT_HWLOC(bitmap_intersects);
  SENNIT_HWLOC(bitmap_isset);
  SENNIT_HWLOC(bitmap_weight);
#undef SENNIT_HWLOC

 private:
  static void* find_symbol(void* library, const char* name);
};

// A topology that libhwloc has loaded, with the library opened at run time.
class HwlocMap : public HwlocApi {
 public:
  static constexpr const char* kLibrary = "libhwloc.so.15";

  // Discovers this machine, unless `xml` holds a description. Throws kSystem for want of the library, and
  // kInvalidArgument for a description that hwloc refuses.
  explicit HwlocMap(const std::string& xml = "", const std::string& library_name = kLibrary);

  hwloc_topology_t topology() const { return topology_.get(); }

  // The others of a depth follow by next_cousin.
  hwloc_obj_t first_at(int depth) const { return get_obj_by_depth(topology(), depth, 0); }

 private:
  void keep_discovery_cheap() const;

  std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> topology_{nullptr, nullptr};
};

}  // namespace sennit::net
