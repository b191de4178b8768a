#pragma once

#include <cstdint>
#include <span>

namespace sennit::bench {

// Floats in ordinary pages, all resident and at first zero.
//
// Test data is a weight times a pattern of positive whole numbers. Rank r's input has weight r + 1, so that every sum
// is exact in any order, and is the same pattern with another weight.
class Buffer {
 public:
  explicit Buffer(uint64_t bytes);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  float* data() const { return floats_.data(); }
  uint64_t count() const { return floats_.size(); }

  void fill(int weight);

  // Throws unless these elements have the pattern. Then zeroes them, so that no result can pass twice.
  void check_and_clear(uint64_t first, uint64_t length, int weight);

 private:
  std::span<float> floats_;
};

constexpr int input_weight(int rank) { return rank + 1; }
constexpr int sum_weight(int ranks) { return ranks * (ranks + 1) / 2; }

}  // namespace sennit::bench
