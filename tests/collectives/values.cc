#include "tests/collectives/values.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

namespace sennit::test {
namespace {

int exponent_bits(DataType type) {
  switch (type) {
    case DataType::kFloat8E4M3: return 4;
    case DataType::kFloat8E5M2:
    case DataType::kFloat16: return 5;
    case DataType::kFloat64: return 11;
    default: return 8;
  }
}

}  // namespace

uint64_t small_element(DataType type, int value) {
  if (!is_float(type) || value == 0) return static_cast<uint64_t>(int64_t{value});
  int sign_position = static_cast<int>(size_of(type)) * 8 - 1;
  uint64_t bias = (uint64_t{1} << (exponent_bits(type) - 1)) - 1;
  uint64_t exponent = std::abs(value) == 2 ? bias + 1 : bias;
  return uint64_t{value < 0} << sign_position | exponent << (sign_position - exponent_bits(type));
}

Bytes random_bytes(uint64_t seed, size_t size) {
  Bytes bytes(size);
  for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
    uint64_t word = mix(seed, offset);
    std::memcpy(&bytes[offset], &word, std::min(sizeof word, size - offset));
  }
  return bytes;
}

Bytes exact_elements(uint64_t seed, DataType type, ReduceOp op, size_t count) {
  size_t size = size_of(type);
  if (!is_float(type)) return random_bytes(seed, count * size);  // integers wrap
  std::array choices = {small_element(type, -1), small_element(type, 1),
                        small_element(type, op == ReduceOp::kProd ? 2 : 0)};
  Bytes bytes(count * size);
  for (size_t i = 0; i < count; ++i) std::memcpy(&bytes[i * size], &choices[mix(seed, i) % choices.size()], size);
  return bytes;
}

}  // namespace sennit::test
