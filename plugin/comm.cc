#include "plugin/comm.h"

namespace sennit::plugin {

Registration* Comm::register_memory(const net::LastingMemory& memory) {
  int kind = memory.dma_buffer != -1 ? abi::kDmaBuffer : memory.on_gpu ? abi::kCudaMemory : abi::kHostMemory;
  if ((kind & pointer_kinds_) == 0) {
    fail(Fault::kInvalidArgument, "this device takes no {}; sennit doctor shows what it offers",
         kind == abi::kDmaBuffer ? "dma-buf" : "GPU memory by its address");
  }
  auto owned = std::make_unique<Registration>(Registration{Region::of(memory.data, memory.bytes), memory.on_gpu, {}});
  if (memory.bytes != 0) owned->pinned = endpoint().pin(memory);
  Registration* registered = owned.get();
  std::scoped_lock lock(registrations_mutex_);
  registrations_.emplace(registered, std::move(owned));
  return registered;
}

void Comm::deregister_memory(Registration* registered) {
  std::scoped_lock lock(registrations_mutex_);
  auto removed = registrations_.extract(registered);
  if (removed.empty()) fail(Fault::kInvalidArgument, "the memory handle is not registered on this comm");
  stop_using(*registered);
}

}  // namespace sennit::plugin
