#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "kernels/path.h"

// One call of a kernel, compared with the reference. A failed comparison throws std::runtime_error.
namespace sennit::kernels::test {

using Elements = std::vector<uint64_t>;
using Random = std::mt19937_64;

// Any bits, awkward values and ordinary numbers, mixed.
Elements wild_elements(DataType type, size_t count, Random& random);
// Floats near 1 and -1, or odd integers: thousands can be added or multiplied and each still matters.
Elements tame_elements(DataType type, size_t count, Random& random);

// Elements in memory, `offset` bytes past the start of a cache line, between guard bytes.
class Buffer {
 public:
  Buffer(size_t element_size, const Elements& elements, size_t offset);
  std::byte* data() { return bytes_.data() + begin_; }
  // Checks the guard bytes too.
  void expect(const Elements& elements, const std::string& what) const;

 private:
  size_t element_size_;
  std::vector<std::byte> bytes_;
  size_t begin_;
};

struct Placement {
  size_t output_offset = 0;
  size_t input_offset = 0;                  // input i is at i + 1 times this
  std::optional<size_t> echo_offset{};      // empty: no echo
  std::optional<size_t> output_is_input{};  // the index of that input
};

Elements expected_result(const Reduction& how, const std::vector<Elements>& inputs);

void check_reduce(const Path& path, const Reduction& how, const std::vector<Elements>& inputs, const Elements& expected,
                  const Placement& where = {});

}  // namespace sennit::kernels::test
