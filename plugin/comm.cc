#include "plugin/comm.h"

namespace sennit::plugin {

Region* Comm::register_memory(Region region) {
  auto owned = std::make_unique<Region>(region);
  Region* registered = owned.get();
  std::scoped_lock lock(regions_mutex_);
  regions_.emplace(registered, std::move(owned));
  return registered;
}

void Comm::deregister_memory(Region* registered) {
  std::scoped_lock lock(regions_mutex_);
  auto removed = regions_.extract(registered);
  if (removed.empty()) fail(Fault::kInvalidArgument, "the memory handle is not registered on this comm");
  stop_using(*registered);
}

}  // namespace sennit::plugin
