#include "net/verbs/memory.h"

#include "base/error.h"

namespace sennit::net::verbs {

std::shared_ptr<Memory::Lasting> Memory::find_lasting(const std::byte* data, size_t bytes) {
  std::scoped_lock lock(mutex_);
  auto place = lasting_.upper_bound(reinterpret_cast<uintptr_t>(data));
  std::shared_ptr<Lasting> found = place != lasting_.begin() ? std::prev(place)->second.lock() : nullptr;
  return found && !found->released && found->registration.holds(data, bytes) ? found : nullptr;
}

std::shared_ptr<Memory::Lasting> Memory::add_lasting(const LastingMemory& memory) {
  auto lasting = std::make_shared<Lasting>(ports_, memory);
  for (size_t port = 0; port < (memory.on_gpu ? direct_ : own_); ++port) {
    try {
      // NCCL allows LL128, whose flags must not overtake their data, by the distance of the own port alone.
      lasting->registration.register_with(static_cast<int>(port),
                                          port < own_ ? Region::Order::kRelaxed : Region::Order::kStrict);
    } catch (const Error&) {
      if (port < own_) throw;  // a spare port may be too far from the GPU
    }
  }
  if (memory.on_gpu || memory.dma_buffer >= 0) lasting->registration.seal();
  std::scoped_lock lock(mutex_);
  std::erase_if(lasting_, [](const auto& entry) { return entry.second.expired(); });
  lasting_[lasting->registration.begin()] = lasting;
  return lasting;
}

std::shared_ptr<Pinned> Memory::pin_lasting(const LastingMemory& memory) {
  if (memory.bytes == 0) return nullptr;
  std::shared_ptr<Lasting> lasting = find_lasting(memory.data, memory.bytes);
  try {
    if (!lasting || lasting->registration.on_gpu() != memory.on_gpu) lasting = add_lasting(memory);
  } catch (const Error& error) {
    if (memory.on_gpu) throw;
    warn_of_copying(error.what());
    return nullptr;
  }
  return {&lasting->registration, [lasting](Pinned*) { lasting->released = true; }};
}

std::shared_ptr<Pinned> Memory::pin(const std::byte* data, size_t bytes) {
  // GPU memory is always named, and its addresses may have gone to host memory since it was freed.
  std::shared_ptr<Lasting> lasting = find_lasting(data, bytes);
  if (lasting && !lasting->registration.on_gpu()) return {lasting, &lasting->registration};
  return cache_.find_or_add(data, bytes);
}

}  // namespace sennit::net::verbs
