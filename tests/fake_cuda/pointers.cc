// What the driver tells about an address, to programs and to a NIC.
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstring>

#include "tests/fake_cuda/gpu.h"
#include "tests/fake_cuda/gpu_direct.h"

namespace fake_cuda {
namespace {

// A dma-buf is an empty file, known by its inode.
struct DmaBuffer {
  std::weak_ptr<Allocation> memory;
  uint64_t address;
  size_t bytes;
};

std::map<std::pair<dev_t, ino_t>, DmaBuffer>& dma_buffers() {
  static auto* const kAll = new std::map<std::pair<dev_t, ino_t>, DmaBuffer>;
  return *kAll;
}

std::pair<dev_t, ino_t> identity_of(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 ? std::pair(status.st_dev, status.st_ino) : std::pair<dev_t, ino_t>();
}

uint64_t first_page(const Allocation& memory) { return memory.address / kPage * kPage; }
uint64_t end_of_pages(const Allocation& memory) { return whole_pages(memory.address + memory.bytes); }

// The device allocation that has a byte in this page.
std::shared_ptr<Allocation> owner_of_page(uint64_t address) {
  auto next = gpu().allocations.lower_bound(address / kPage * kPage + kPage);
  if (next == gpu().allocations.begin()) return nullptr;
  const std::shared_ptr<Allocation>& memory = std::prev(next)->second;
  return memory->kind == Kind::kDevice && address < end_of_pages(*memory) ? memory : nullptr;
}

Pages pages_of(const std::shared_ptr<Allocation>& memory, uint64_t address, size_t bytes) {
  return {reinterpret_cast<std::byte*>(address),
          memory->contents + static_cast<ptrdiff_t>(address - memory->address),
          bytes,
          {memory, &memory->freed}};
}

// Writes as many bytes as the driver does. `memory` is null for an address that it does not know.
void tell(const Allocation* memory, uint64_t address, int attribute, void* into) {
  auto give = [&](auto value) {
    if (memory == nullptr) value = {};
    std::memcpy(into, &value, sizeof(value));
  };
  static const Allocation kNone;
  const Allocation& known = memory != nullptr ? *memory : kNone;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: return give(number_of(known.is_mapped_by_hand ? nullptr : known.context));
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return give(known.on_device() ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return give(address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER: return give(known.kind == Kind::kDevice ? 0 : address);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: return give(known.synchronizes_copies);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return give(known.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return give(known.kind == Kind::kManaged);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return give(memory != nullptr ? memory->context->device : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return give(known.address);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return give(known.bytes);
    default: misuse(CUDA_ERROR_INVALID_VALUE, "the stand-in lacks attribute " + std::to_string(attribute));
  }
}

std::shared_ptr<Allocation> known_at(uint64_t address) {
  std::shared_ptr<Allocation> memory = allocation_at(address);
  require(memory != nullptr);
  return memory;
}

}  // namespace

int cuPointerGetAttribute(void* value, int attribute, uint64_t address) {
  return call("cuPointerGetAttribute", Needs::kDriver,
              [&] { tell(known_at(address).get(), address, attribute, value); });
}

int cuPointerGetAttributes(unsigned count, int* attributes, void** values, uint64_t address) {
  return call("cuPointerGetAttributes", Needs::kDriver, [&] {
    std::shared_ptr<Allocation> memory = allocation_at(address);
    for (unsigned index = 0; index < count; ++index) tell(memory.get(), address, attributes[index], values[index]);
  });
}

int cuPointerSetAttribute(const void* value, int attribute, uint64_t address) {
  return call("cuPointerSetAttribute", [&] {
    std::shared_ptr<Allocation> memory = known_at(address);
    require(attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
    require(!memory->is_mapped_by_hand, CUDA_ERROR_NOT_SUPPORTED);
    memory->synchronizes_copies = *static_cast<const char*>(value) != 0;
  });
}

int cuMemHostGetDevicePointer_v2(uint64_t* on_device, void* address, unsigned flags) {
  return call("cuMemHostGetDevicePointer", [&] {
    current_context();
    require(flags == 0 && !known_at(number_of(address))->on_device());
    *on_device = number_of(address);
  });
}

int cuMemGetHandleForAddressRange(void* handle, uint64_t address, size_t bytes, int type, unsigned long long flags) {
  return call("cuMemGetHandleForAddressRange", [&] {
    current_context();
    require(type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
    require(gpu().options.dma_buffers && flags == 0, CUDA_ERROR_NOT_SUPPORTED);
    if (address % kPage != 0 || bytes % kPage != 0) misuse(CUDA_ERROR_INVALID_VALUE, "the range is not whole pages");
    std::shared_ptr<Allocation> memory = owner_of_page(address);
    require(memory && bytes > 0 && bytes <= end_of_pages(*memory) - address);
    int descriptor = memfd_create("fake-dma-buf", MFD_CLOEXEC);
    require(descriptor >= 0, CUDA_ERROR_OUT_OF_MEMORY);
    std::erase_if(dma_buffers(), [](const auto& entry) { return entry.second.memory.expired(); });
    dma_buffers()[identity_of(descriptor)] = {memory, address, bytes};
    *static_cast<int*>(handle) = descriptor;
  });
}

bool fake_cuda_pages_at(const void* address, Pages* pages) {
  std::lock_guard lock(gpu().mutex);
  std::shared_ptr<Allocation> memory = owner_of_page(number_of(address));
  if (memory) *pages = pages_of(memory, first_page(*memory), end_of_pages(*memory) - first_page(*memory));
  return memory != nullptr;
}

bool fake_cuda_pages_of(int dma_buffer, Pages* pages) {
  std::lock_guard lock(gpu().mutex);
  auto found = dma_buffers().find(identity_of(dma_buffer));
  std::shared_ptr<Allocation> memory = found != dma_buffers().end() ? found->second.memory.lock() : nullptr;
  if (memory) *pages = pages_of(memory, found->second.address, found->second.bytes);
  return memory != nullptr;
}

}  // namespace fake_cuda
