#pragma once

#include <cstddef>

#include "base/descriptor.h"

namespace sennit::net::shm {

// A mapping of memory that has no name, so it takes no room in /dev/shm and goes with the last process that has it.
// Forked children do not inherit it.
class Segment {
 public:
  enum class Access { kReadAndWrite, kRead };

  // The memory is reserved and its size is sealed, so that no access can raise SIGBUS. Throws.
  static Descriptor create(size_t bytes);

  // Throws unless the descriptor is sealed like that.
  explicit Segment(const Descriptor& file, Access access = Access::kReadAndWrite);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  std::byte* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace sennit::net::shm
