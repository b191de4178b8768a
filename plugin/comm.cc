#include "plugin/comm.h"

namespace sennit::plugin {

// Host memory can be pinned or copied when it is used. GPU memory cannot, and the CPU would fault on it.
void require_registered(const void* data, size_t size, const Registration* registration) {
  if (registration == nullptr || !registration->on_gpu || registration->region.bytes_from(data) >= size) return;
  fail(Fault::kInvalidArgument, "{} bytes of GPU memory at {} are not within their registration", size, data);
}

Registration* Comm::register_memory(const net::LastingMemory& memory) {
  int kind = memory.dma_buffer != -1 ? abi::kDmaBuffer : memory.on_gpu ? abi::kCudaMemory : abi::kHostMemory;
  if ((kind & pointer_kinds_) == 0) {
    fail(Fault::kInvalidArgument, "this device takes no {}; sennit doctor shows what it offers",
         kind == abi::kDmaBuffer ? "dma-buf" : "GPU memory by its address");
  }
  if (memory.bytes != 0 && !memory.on_gpu) require_usable(memory.data);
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
