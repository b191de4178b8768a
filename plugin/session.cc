#include "plugin/session.h"

namespace sennit::plugin {

void Session::own(std::unique_ptr<Resource> resource) {
  resource->session_ = this;
  std::scoped_lock lock(mutex_);
  Resource* key = resource.get();
  resources_.emplace(key, std::move(resource));
}

void Session::close(Resource* resource) {
  std::unique_lock lock(mutex_);
  auto closed = resources_.extract(resource);
  lock.unlock();  // its destructor takes the endpoint's lock, and may end the engine
}

std::shared_ptr<Engine> Session::engine_of(int device, int traffic_class) {
  std::shared_ptr<Engine> engine = runtime()->engine(device, traffic_class);
  std::scoped_lock lock(mutex_);
  if (has_context()) engines_.insert(engine);
  return engine;
}

}  // namespace sennit::plugin
