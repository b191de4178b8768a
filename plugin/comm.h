#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "plugin/session.h"

// What a net connection and a CollNet member have in common.
namespace sennit::plugin {

// `test` reports sizes as int, and NCCL never asks for more than this at once.
inline constexpr size_t kMaxCallBytes = size_t{1} << 30;

struct Region {
  uintptr_t begin = 0;
  size_t size = 0;

  static Region of(const void* data, size_t size) { return {reinterpret_cast<uintptr_t>(data), size}; }
  bool overlaps(const Region& other) const {
    return size != 0 && other.size != 0 && begin < other.begin + other.size && other.begin < begin + size;
  }
  // How many of its bytes lie at or after that address; 0 for one outside.
  size_t bytes_from(const void* data) const {
    size_t offset = reinterpret_cast<uintptr_t>(data) - begin;
    return offset < size ? size - offset : 0;
  }
};

struct Registration {
  Region region;
  bool on_gpu = false;
  std::shared_ptr<net::Pinned> pinned;  // may be null for host memory
};

// Throws if the registration is of GPU memory, and does not hold all of these bytes. It may be null.
void require_registered(const void* data, size_t size, const Registration* registration);

class Request {
 public:
  // Drives progress. Once this has given the size in bytes, the request is gone. Throws if the request has failed.
  virtual std::optional<size_t> test() = 0;

 protected:
  ~Request() = default;
};

class Comm : public Resource {
 public:
  // Pins the memory where there are RDMA ports. It is about to be freed when it is deregistered.
  Registration* register_memory(const net::LastingMemory& memory);
  void deregister_memory(Registration* registered);

  bool takes_gpu_memory() const { return pointer_kinds_ != abi::kHostMemory; }

 protected:
  explicit Comm(int pointer_kinds) : pointer_kinds_(pointer_kinds) {}

 private:
  virtual net::Endpoint& endpoint() const = 0;
  // Throws if the comm cannot use this host memory.
  virtual void require_usable(const void* /*data*/) const {}
  // On return, nothing that depends on this registration uses its memory.
  virtual void stop_using(const Registration& registered) = 0;

  const int pointer_kinds_;
  std::mutex registrations_mutex_;
  std::unordered_map<Registration*, std::unique_ptr<Registration>> registrations_;
};

}  // namespace sennit::plugin
