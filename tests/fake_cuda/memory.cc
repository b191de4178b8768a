// Allocations. A device address lies in pages that nobody may touch, and its contents are mapped elsewhere.
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>

#include "tests/fake_cuda/gpu.h"

namespace fake_cuda {
namespace {

// The driver cuts smaller allocations from shared pages, and aligns them only so far.
constexpr size_t kOwnPagesFrom = 1 << 20;
constexpr size_t kSmallAlignment = 512;

// Addresses of device memory, each with a guard page. They are never unmapped, so a stale one stays known.
struct Reservation {
  size_t bytes = 0;
  bool in_use = true;
};

std::map<uint64_t, Reservation>& reservations() {
  static auto* const kAll = new std::map<uint64_t, Reservation>;
  return *kAll;
}

// The entry at or below the address.
template <class Map>
auto* entry_before(Map& map, uint64_t address) {
  auto next = map.upper_bound(address);
  return next == map.begin() ? nullptr : &*std::prev(next);
}

std::byte* map_pages(size_t bytes, int protection) {
  void* pages = mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  require(pages != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
  return static_cast<std::byte*>(pages);
}

uint64_t reserve(size_t bytes) {
  if (gpu().options.reuses_addresses) {
    for (auto& [address, reservation] : reservations()) {
      if (reservation.bytes == bytes && !std::exchange(reservation.in_use, true)) return address;
    }
  }
  return reservations().emplace(number_of(map_pages(bytes, PROT_NONE)), Reservation{bytes}).first->first;
}

uint64_t bytes_where(const std::function<bool(const Allocation&)>& counts) {
  uint64_t bytes = 0;
  for (const auto& [address, memory] : gpu().allocations) bytes += counts(*memory) ? memory->bytes : 0;
  return bytes;
}

uint64_t free_bytes(const Context& context) {
  uint64_t used =
      bytes_where([&](const Allocation& memory) { return memory.on_device() && memory.context == &context; });
  return gpu().options.memory - std::min(gpu().options.memory, used);
}

std::shared_ptr<Allocation> begin_allocation(Kind kind, size_t bytes) {
  auto memory = std::make_shared<Allocation>();
  memory->context = &current_context();
  require(bytes > 0);
  forbid_during_capture();
  if (gpu().options.allocations_wait) wait_for_device(memory->context);
  memory->kind = kind;
  memory->bytes = bytes;
  memory->id = ++gpu().last_number;
  return memory;
}

uint64_t admit(const std::shared_ptr<Allocation>& memory) {
  ++gpu().counts.allocations;
  gpu().allocations[memory->address] = memory;
  return memory->address;
}

uint64_t allocate(Kind kind, size_t bytes) {
  std::shared_ptr<Allocation> memory = begin_allocation(kind, bytes);
  require(bytes <= (memory->on_device() ? free_bytes(*memory->context) : size_t{1} << 40), CUDA_ERROR_OUT_OF_MEMORY);
  size_t lead = kind == Kind::kDevice && bytes < kOwnPagesFrom ? kSmallAlignment : 0;
  size_t mapped = whole_pages(lead + bytes) + kPage;
  std::byte* pages = map_pages(mapped, PROT_READ | PROT_WRITE);
  memory->mapping = std::shared_ptr<void>(pages, [mapped](void* start) {
    ASAN_UNPOISON_MEMORY_REGION(start, mapped);
    munmap(start, mapped);
  });
  memory->contents = pages + lead;
  std::fill_n(memory->contents, bytes, kPoison);
  mprotect(pages + mapped - kPage, kPage, PROT_NONE);
  ASAN_POISON_MEMORY_REGION(pages, lead);
  ASAN_POISON_MEMORY_REGION(memory->contents + bytes, mapped - lead - bytes);
  memory->address = kind == Kind::kDevice ? reserve(mapped) + lead : number_of(memory->contents);
  memory->is_mapped_by_hand = kind == Kind::kDevice && gpu().options.mapped_by_hand;
  return admit(memory);
}

void forget(Allocation& memory) {
  memory.freed = true;
  if (memory.kind == Kind::kDevice) entry_before(reservations(), memory.address)->second.in_use = false;
  gpu().allocations.erase(memory.address);
}

// Works on a broken device too, so that a test can still look for leaks.
int free_memory(std::string_view name, uint64_t address, std::initializer_list<Kind> kinds, int if_unknown) {
  return call(name, Needs::kDriver, [&] {
    current_context();
    if (address == 0) return;
    std::shared_ptr<Allocation> memory = allocation_at(address);
    if (!memory || memory->address != address || std::ranges::count(kinds, memory->kind) == 0) {
      misuse(if_unknown, "the address is not that of such an allocation, or is freed twice");
    }
    forbid_during_capture();
    if (gpu().broken == CUDA_SUCCESS) wait_for_device(memory->on_device() ? memory->context : nullptr);
    forget(*memory);
  });
}

}  // namespace

std::shared_ptr<Allocation> allocation_at(uint64_t address) {
  auto* entry = entry_before(gpu().allocations, address);
  return entry != nullptr && address - entry->first < entry->second->bytes ? entry->second : nullptr;
}

bool is_pageable(uint64_t address) {
  auto* entry = entry_before(reservations(), address);
  return !allocation_at(address) && (entry == nullptr || address - entry->first >= entry->second.bytes);
}

std::string fault_of(uint64_t address, size_t bytes) {
  if (std::shared_ptr<Allocation> memory = allocation_at(address)) {
    if (bytes <= memory->address + memory->bytes - address) return "";
    return "run past the end of " + describe(memory->address, memory->bytes);
  }
  if (is_pageable(address)) return "are neither device memory nor pinned";
  return entry_before(reservations(), address)->second.in_use ? "lie beside an allocation" : "were freed";
}

Access access_to(uint64_t address, size_t bytes, bool writes) {
  std::string fault = fault_of(address, bytes);
  if (!fault.empty()) misuse(CUDA_ERROR_INVALID_VALUE, describe(address, bytes) + " " + fault);
  return {allocation_at(address), address, bytes, writes};
}

void free_all_of(const Context& context) {
  for (const auto& [address, memory] : std::map(gpu().allocations)) {
    if (memory->context == &context) forget(*memory);
  }
}

int cuMemGetInfo_v2(size_t* free, size_t* total) {
  return call("cuMemGetInfo", [&] {
    *free = free_bytes(current_context());
    *total = gpu().options.memory;
  });
}

int cuMemAlloc_v2(uint64_t* address, size_t bytes) {
  return call("cuMemAlloc", [&] { *address = allocate(Kind::kDevice, bytes); });
}

int cuMemAllocManaged(uint64_t* address, size_t bytes, unsigned /*flags*/) {
  return call("cuMemAllocManaged", [&] { *address = allocate(Kind::kManaged, bytes); });
}

int cuMemHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  return call("cuMemHostAlloc", [&] { *address = reinterpret_cast<void*>(allocate(Kind::kPinned, bytes)); });
}

int cuMemAllocHost_v2(void** address, size_t bytes) {
  return call("cuMemAllocHost", [&] { *address = reinterpret_cast<void*>(allocate(Kind::kPinned, bytes)); });
}

int cuMemHostRegister_v2(void* address, size_t bytes, unsigned /*flags*/) {
  return call("cuMemHostRegister", [&] {
    std::shared_ptr<Allocation> memory = begin_allocation(Kind::kRegistered, bytes);
    memory->address = number_of(address);
    memory->contents = static_cast<std::byte*>(address);
    auto* below = entry_before(gpu().allocations, memory->address + bytes - 1);
    if (below != nullptr && below->first + below->second->bytes > memory->address) {
      bool registered = below->second->kind == Kind::kRegistered;
      refuse(registered ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED : CUDA_ERROR_INVALID_VALUE);
    }
    admit(memory);
  });
}

int cuMemFree_v2(uint64_t address) {
  return free_memory("cuMemFree", address, {Kind::kDevice, Kind::kManaged}, CUDA_ERROR_INVALID_VALUE);
}

int cuMemFreeHost(void* address) {
  return free_memory("cuMemFreeHost", number_of(address), {Kind::kPinned}, CUDA_ERROR_INVALID_VALUE);
}

int cuMemHostUnregister(void* address) {
  return free_memory("cuMemHostUnregister", number_of(address), {Kind::kRegistered},
                     CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

uint64_t device_bytes() {
  std::lock_guard lock(gpu().mutex);
  return bytes_where([](const Allocation& memory) { return memory.on_device(); });
}

uint64_t pinned_bytes() {
  std::lock_guard lock(gpu().mutex);
  return bytes_where([](const Allocation& memory) { return !memory.on_device(); });
}

std::byte* reach(const void* address, size_t bytes) {
  std::byte* contents = nullptr;
  if (bytes > 0) control("reach", [&] { contents = access_to(number_of(address), bytes, true).contents(); });
  return contents;
}

void fill(void* address, std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  control("fill", [&] { std::ranges::copy(bytes, access_to(number_of(address), bytes.size(), true).contents()); });
}

std::vector<std::byte> read(const void* address, size_t bytes) {
  std::vector<std::byte> found(bytes);
  if (bytes == 0) return found;
  control("read", [&] { std::copy_n(access_to(number_of(address), bytes, false).contents(), bytes, found.data()); });
  return found;
}

FAKE_CUDA_EXPORT void* fake_cuda_reach(const void* address, size_t bytes) { return reach(address, bytes); }

}  // namespace fake_cuda
