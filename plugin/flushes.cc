#include "plugin/flushes.h"

#include <algorithm>
#include <tuple>

namespace sennit::plugin {

Flushes::~Flushes() {
  if (endpoint_.inherited()) {
    for (Slot& slot : slots_) std::ignore = slot.flush.release();  // it belongs to the parent's endpoint
  } else if (!slots_.empty()) {
    net::Endpoint::Lock lock = endpoint_.lock();
    slots_.clear();
  }
}

Request* Flushes::start(const net::Link& link, const Registration& registration, const std::byte* address) {
  std::unique_ptr<net::Flush> flush = endpoint_.flush_gpu_writes(link, *registration.pinned, address);
  if (!flush) return nullptr;
  auto free = std::ranges::find(slots_, nullptr, &Slot::registration);
  Slot& slot = free != slots_.end() ? *free : slots_.emplace_back();
  slot.endpoint = &endpoint_;
  slot.registration = &registration;
  slot.flush = std::move(flush);
  return &slot;
}

void Flushes::stop_using(const Registration& registered) {
  for (Slot& slot : slots_) {
    if (slot.registration == &registered) slot.flush.reset();
  }
}

std::optional<size_t> Flushes::Slot::test() {
  endpoint->poll();
  net::Endpoint::Lock lock = endpoint->lock();
  if (!flush) fail(Fault::kAborted, "a flush's memory was deregistered");
  if (!flush->done()) return std::nullopt;
  flush.reset();
  registration = nullptr;
  return 0;
}

}  // namespace sennit::plugin
