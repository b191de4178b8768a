#include "net/buffer_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <new>

#include "net/topology/topology.h"

namespace sennit::net {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kMostIdleBytes = size_t{16} << 20;
// From this size up a buffer is a mapping of its own, so that it can be placed, and really given back.
constexpr size_t kMappedFrom = size_t{64} << 10;

std::byte* allocate(size_t bytes, int numa_node) {
  if (bytes < kMappedFrom) return static_cast<std::byte*>(::operator new (bytes, std::align_val_t{kCacheLine}));
  void* mapping = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  bind_memory_near(mapping, bytes, numa_node);
  return static_cast<std::byte*>(mapping);
}

void release(std::byte* data, size_t bytes) {
  if (bytes < kMappedFrom) {
    ::operator delete (data, std::align_val_t{kCacheLine});
  } else {
    munmap(data, bytes);
  }
}

std::byte* pop(std::byte*& head) {
  std::byte* first = head;
  std::memcpy(&head, first, sizeof head);
  return first;
}

}  // namespace

BufferPool::~BufferPool() {
  for (unsigned order = 0; order < idle_.size(); ++order) {
    while (idle_[order] != nullptr) release(pop(idle_[order]), size_t{1} << order);
  }
}

Buffer BufferPool::take(size_t bytes) {
  Buffer buffer;
  buffer.pool_ = this;
  buffer.order_ = std::bit_width(std::max(bytes, kCacheLine) - 1);
  size_t rounded = size_t{1} << buffer.order_;
  if (idle_[buffer.order_] != nullptr) {
    buffer.data_ = pop(idle_[buffer.order_]);
    idle_bytes_ -= rounded;
  } else {
    buffer.data_ = allocate(rounded, numa_node_);
  }
  return buffer;
}

Buffer BufferPool::copy_of(const std::byte* data, size_t bytes) {
  Buffer buffer = take(bytes);
  if (bytes > 0) std::memcpy(buffer.data(), data, bytes);
  return buffer;
}

void BufferPool::give_back(std::byte* data, unsigned order) {
  size_t bytes = size_t{1} << order;
  // Sizes that are no longer used make way, largest first.
  for (unsigned other = idle_.size(); other-- > 0 && idle_bytes_ + bytes > kMostIdleBytes;) {
    while (other != order && idle_[other] != nullptr && idle_bytes_ + bytes > kMostIdleBytes) {
      release(pop(idle_[other]), size_t{1} << other);
      idle_bytes_ -= size_t{1} << other;
    }
  }
  if (idle_bytes_ + bytes > kMostIdleBytes) return release(data, bytes);
  std::memcpy(data, &idle_[order], sizeof data);
  idle_[order] = data;
  idle_bytes_ += bytes;
}

}  // namespace sennit::net
