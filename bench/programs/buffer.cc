#include "bench/programs/buffer.h"

#include <sys/mman.h>

#include "base/error.h"

namespace sennit::bench {
namespace {

// Twelve bits of a multiplicative hash: a block that lands in the wrong place does not match.
float pattern(uint64_t index, int weight) {
  auto hash = static_cast<int>((static_cast<uint32_t>(index) * 2654435761U) >> 20U);
  return static_cast<float>((hash + 1) * weight);
}

}  // namespace

Buffer::Buffer(uint64_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (pages == MAP_FAILED) fail_system(text("map {} bytes", bytes));
  floats_ = {static_cast<float*>(pages), bytes / sizeof(float)};
}

Buffer::~Buffer() { munmap(floats_.data(), floats_.size_bytes()); }

void Buffer::fill(int weight) {
  for (uint64_t i = 0; i < floats_.size(); ++i) floats_[i] = pattern(i, weight);
}

void Buffer::check_and_clear(uint64_t first, uint64_t length, int weight) {
  uint64_t wrong = 0;
  for (uint64_t i = first; i < first + length; ++i) {
    wrong += floats_[i] != pattern(i, weight) ? 1 : 0;
    floats_[i] = 0;
  }
  if (wrong != 0) fail(Fault::kInternal, "WRONG result: {} of {} elements", wrong, length);
}

}  // namespace sennit::bench
