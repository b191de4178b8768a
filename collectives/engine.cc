#include "collectives/engine.h"

#include "collectives/device/gpu.h"

namespace sennit {

Engine::Engine(const Settings& settings, net::Host host) : endpoint_(settings, std::move(host)) {}

Engine::~Engine() {
  // A forked child has neither the workers nor any use of CUDA.
  if (!endpoint_.inherited()) return;
  for (std::unique_ptr<device::Gpu>& gpu : gpus_) static_cast<void>(gpu.release());
}

device::Gpu& Engine::gpu(cuda::Context context) {
  std::scoped_lock lock(gpus_mutex_);
  for (const std::unique_ptr<device::Gpu>& known : gpus_) {
    if (known->context() == context) return *known;
  }
  return *gpus_.emplace_back(std::make_unique<device::Gpu>(endpoint_, context));
}

}  // namespace sennit
