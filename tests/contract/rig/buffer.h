#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace contract {

using Bytes = std::span<std::byte>;

// Fills with a byte that stands for "not written yet", and checks that it is still there.
void scrub(Bytes bytes);
bool scrubbed(Bytes bytes);

// A mapping with guard bytes on both sides, which are checked when it goes. It starts as zeros.
class Buffer {
 public:
  explicit Buffer(size_t size);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  std::byte* data() const { return mapping_.data() + kGuardBytes; }
  Bytes all() const { return {data(), mapping_.size() - 2 * kGuardBytes}; }
  Bytes part(size_t offset, size_t size) const { return all().subspan(offset, size); }

  // From here on any access faults. The addresses stay reserved, so that no later mapping can hide one.
  void unmap();

 private:
  static constexpr size_t kGuardBytes = 4096;

  Bytes mapping_;
  bool mapped_ = true;
};

// An endless sequence of bytes, written and compared at the speed of a copy. Its period has a prime number of
// elements, so data that is misplaced by any number of blocks or slots shows.
class Pattern {
 public:
  explicit Pattern(std::vector<std::byte> period) : period_(std::move(period)) {}

  void fill(Bytes bytes, size_t position) const;
  // Fails the test unless the bytes are those from that position on.
  void expect(Bytes bytes, size_t position, const std::string& what) const;

 private:
  std::vector<std::byte> period_;
};

// A hash with good low bits.
uint64_t mix(uint64_t first, uint64_t second);

// Random bytes, the same in every process. Messages differ by starting at different positions.
const Pattern& noise();

}  // namespace contract
