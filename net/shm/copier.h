#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

// Copies payloads into a ring. Between cores that share a cache, ordinary stores are fastest. Between dies or sockets,
// each must first take its line back from the reader, and streaming stores, which go through memory, take half the
// time. A virtual machine hides which holds, and threads move, so the writer keeps timing both.
namespace sennit::net::shm {

enum class Stores : uint8_t { kCached, kStreaming };

// `to` starts a cache line. Streaming stores are fenced before return; on Arm they are ordinary ones.
void copy_by(Stores stores, std::byte* to, const std::byte* from, size_t length);

// Each period ends with a copy by the stores not in use, which is compared with the one before it.
class StoreChoice {
 public:
  static constexpr uint32_t kPeriod = 32;

  Stores next() const;
  bool times_next() const { return copies_ % kPeriod >= kPeriod - 2; }
  // After every copy. The cost is its time per byte, and counts only if times_next().
  void record(double cost);

 private:
  uint32_t copies_ = 0;
  double usual_cost_ = 0;
  int doubts_ = 0;  // rises with each comparison that the stores in use lose, and falls with each that they win
  Stores in_use_ = Stores::kCached;
};

class Copier {
 public:
  static constexpr size_t kLarge = size_t{16} << 10;

  // If the payload is large, `to` starts a cache line.
  void copy(std::byte* to, const std::byte* from, size_t length) {
    if (length >= kLarge) return copy_large(to, from, length);
    std::memcpy(to, from, length);
  }

 private:
  void copy_large(std::byte* to, const std::byte* from, size_t length);

  StoreChoice choice_;
};

}  // namespace sennit::net::shm
