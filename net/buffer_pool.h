#pragma once

#include <array>
#include <cstddef>
#include <utility>

namespace sennit::net {

class BufferPool;

// Uninitialised memory, aligned to a cache line, that goes back to its pool when dropped.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept { swap(other); }
  Buffer& operator=(Buffer other) noexcept {
    swap(other);
    return *this;
  }
  ~Buffer();

  std::byte* data() const { return data_; }
  explicit operator bool() const { return data_ != nullptr; }

 private:
  friend class BufferPool;
  void swap(Buffer& other) {
    std::swap(pool_, other.pool_);
    std::swap(data_, other.data_);
    std::swap(order_, other.order_);
  }

  BufferPool* pool_ = nullptr;
  std::byte* data_ = nullptr;
  unsigned order_ = 0;
};

// Hands out the most recently used memory of each size, which is the likeliest to be in the cache. Not thread-safe.
class BufferPool {
 public:
  explicit BufferPool(int numa_node) : numa_node_(numa_node) {}
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  Buffer take(size_t bytes);
  Buffer copy_of(const std::byte* data, size_t bytes);

 private:
  friend class Buffer;
  void give_back(std::byte* data, unsigned order);

  int numa_node_;
  size_t idle_bytes_ = 0;
  std::array<std::byte*, 64> idle_{};  // by the size's logarithm; each buffer starts with the address of the next
};

inline Buffer::~Buffer() {
  if (data_ != nullptr) pool_->give_back(data_, order_);
}

}  // namespace sennit::net
