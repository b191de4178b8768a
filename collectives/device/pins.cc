#include "collectives/device/pins.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/log.h"
#include "net/topology/gpu_direct.h"
#include "net/topology/locality.h"

namespace sennit::device {
namespace {

using cuda::driver;

std::span<const net::RdmaPort> own_ports(const net::Host& host) {
  return std::span(host.rdma_ports).first(host.own_ports);
}

std::optional<net::Distance> reach() {
  const char* level = environment("NCCL_NET_GDR_LEVEL");
  return net::gpu_direct_reach(level != nullptr ? level : "");
}

// 0 if the driver does not know it.
int attribute_of(int ordinal, int name) {
  int value = 0;
  return driver().cuDeviceGetAttribute.attempt(&value, name, ordinal) == cuda::kSuccess ? value : 0;
}

// Of the furthest port. Nothing if the machine's map lacks the GPU.
std::optional<net::Distance> distance_to_ports(int ordinal, const net::Host& host) {
  std::array<char, 32> name{};
  driver().cuDeviceGetPCIBusId(name.data(), name.size() - 1, ordinal);
  const net::Machine& machine = net::Locality::of_this_machine().machine();
  auto gpu = std::ranges::find_if(
      machine.gpus, [&](const net::PciFunction& each) { return strcasecmp(each.bus_id.c_str(), name.data()) == 0; });
  if (gpu == machine.gpus.end()) return std::nullopt;
  net::Distance furthest = net::Distance::kOneSwitch;
  for (const net::RdmaPort& port : own_ports(host)) {
    furthest = std::max(furthest, net::distance_between(gpu->location, machine.locate(port)));
  }
  return furthest;
}

// Not a Descriptor, whose opening must not block. It is open only during the registration.
struct DmaBuffer {
  int descriptor = -1;
  ~DmaBuffer() {
    if (descriptor >= 0) close(descriptor);
  }
};

}  // namespace

bool offers_gpu_direct(const net::Endpoint& endpoint) {
  std::span<const net::RdmaPort> ports = own_ports(endpoint.host());
  return !ports.empty() && std::ranges::all_of(ports, &net::RdmaPort::takes_gpu_memory) && reach();
}

Pins::Pins(net::Endpoint& endpoint, int ordinal)
    : endpoint_(endpoint),
      ordinal_(ordinal),
      needs_flush_(attribute_of(ordinal, cuda::kRdmaWriteOrdering) < cuda::kOrderedForOwner) {
  if (!offers_gpu_direct(endpoint)) return;
  if (std::optional<net::Distance> distance = distance_to_ports(ordinal, endpoint.host()); distance > reach()) {
    note_staging("it is further from this rank's RDMA ports than NCCL_NET_GDR_LEVEL allows, by default PXB");
    return;
  }
  std::span<const net::RdmaPort> ports = own_ports(endpoint.host());
  by_address_ = std::ranges::all_of(ports, &net::RdmaPort::takes_peer_memory);
  by_dma_buffer_ = std::ranges::all_of(ports, &net::RdmaPort::takes_dma_buffers) &&
                   attribute_of(ordinal, cuda::kSupportsDmaBuffer) != 0;
  if (!by_address_ && !by_dma_buffer_) note_staging("it has no dma-buf, and nvidia_peermem is not loaded");
}

void Pins::note_staging(std::string_view reason) {
  std::call_once(noted_,
                 [&] { log(LogLevel::kInfo, "memory of GPU {} goes without GPUDirect: {}", ordinal_, reason); });
}

// The peer-memory module comes first, because a dma-buf keeps freed memory from the GPU until it is deregistered.
std::shared_ptr<net::Pinned> Pins::pin_or_throw(net::LastingMemory memory) {
  // Without this, a copy that looks synchronous may still be under way when a port reads.
  unsigned on = 1;
  driver().cuPointerSetAttribute(&on, cuda::kPointerSyncMemops, cuda::address_of(memory.data));
  try {
    if (by_address_) return endpoint_.pin(memory);
  } catch (const Error&) {
    if (!by_dma_buffer_) throw;
  }
  auto page = static_cast<size_t>(getpagesize());
  memory.offset = cuda::address_of(memory.data) % page;
  DmaBuffer exported;
  driver().cuMemGetHandleForAddressRange(&exported.descriptor, cuda::address_of(memory.data) - memory.offset,
                                         (memory.offset + memory.bytes + page - 1) / page * page,
                                         cuda::kDmaBufferHandle, 0);
  memory.dma_buffer = exported.descriptor;
  return endpoint_.pin(memory);
}

std::shared_ptr<net::Pinned> Pins::pin(const net::LastingMemory& memory) {
  if (!by_address_ && !by_dma_buffer_) return nullptr;
  try {
    return pin_or_throw(memory);
  } catch (const Error& error) {
    note_staging(error.what());
    return nullptr;
  }
}

// A turn for each entry, so that freed memory is let go even if nothing new is ever registered.
void Pins::forget_one_if_freed() {
  auto entry = entries_.upper_bound(last_checked_);
  if (entry == entries_.end()) entry = entries_.begin();
  if (entry == entries_.end()) return;
  last_checked_ = entry->first;
  if (Allocation::at(entry->first).id != entry->second.id) entries_.erase(entry);
}

std::shared_ptr<net::Pinned> Pins::find_or_pin(const Allocation& allocation) {
  if (!by_address_ && !by_dma_buffer_) return nullptr;
  // The pages behind these can change while their buffer id stays.
  if (allocation.context == nullptr || allocation.managed != 0) {
    note_staging("it is managed, or comes from cuMemMap or a memory pool");
    return nullptr;
  }
  std::scoped_lock lock(mutex_);
  forget_one_if_freed();
  auto found = entries_.find(allocation.begin);
  if (found != entries_.end() && found->second.id == allocation.id) return found->second.pinned;

  // The endpoint would take a freed allocation's registration for that of one at the same addresses.
  std::erase_if(entries_, [](const auto& entry) { return Allocation::at(entry.first).id != entry.second.id; });
  bool whole = Allocation::at(allocation.begin).id == allocation.id &&
               Allocation::at(allocation.begin + allocation.bytes - 1).id == allocation.id;
  if (!whole) return nullptr;
  Entry added{allocation.id, pin({cuda::pointer_to(allocation.begin), allocation.bytes, true})};
  return entries_.emplace(allocation.begin, std::move(added)).first->second.pinned;
}

}  // namespace sennit::device
