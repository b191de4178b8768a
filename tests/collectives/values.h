#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/types.h"

namespace sennit::test {

using Bytes = std::vector<std::byte>;

// A well-mixed hash, so that any rank can work out any other's data.
constexpr uint64_t mix(uint64_t seed, uint64_t index) {
  uint64_t bits = seed * 0xd1342543de82ef95 + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 31)) * 0xd6e8feb86659fd93;
  return bits ^ (bits >> 32);
}

// The element -2, -1, 0, 1 or 2, in the low bytes.
uint64_t small_element(DataType type, int value);

Bytes random_bytes(uint64_t seed, size_t size);

// Elements whose reduction over up to eight ranks is the same in any order, even after a factor of 2 or -2.
Bytes exact_elements(uint64_t seed, DataType type, ReduceOp op, size_t count);

}  // namespace sennit::test
