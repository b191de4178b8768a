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
};

class Request {
 public:
  // Drives progress. Once this has given the size in bytes, the request is gone. Throws if the request has failed.
  virtual std::optional<size_t> test() = 0;

 protected:
  ~Request() = default;
};

class Comm : public Resource {
 public:
  // TCP and shared memory need no pinning. A registration only tells when its memory is about to be freed.
  Region* register_memory(Region region);
  void deregister_memory(Region* registered);

 private:
  // On return, nothing that depends on this registration uses its memory.
  virtual void stop_using(const Region& registered) = 0;

  std::mutex regions_mutex_;
  std::unordered_map<Region*, std::unique_ptr<Region>> regions_;
};

}  // namespace sennit::plugin
