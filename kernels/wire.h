#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/kernels.h"

// float32 to and from the bfloat16 that it travels as, under the terms of kernels.h. Rounding is to nearest even, so
// what is too large for bfloat16 becomes infinite. A NaN becomes the canonical one.
namespace sennit::kernels {

// halves[i] = floats[i] * factor, with the product rounded to float32 first. The ranges must not overlap.
// Returns whether `widen` would give back the very bits of `floats`.
bool narrow(const void* floats, size_t count, void* halves, float factor = 1);

// Loses nothing. The ranges may start at one address, but must not otherwise overlap.
void widen(const void* halves, size_t count, void* floats, Store store = Store::kCached);

struct NarrowSum {
  static constexpr size_t kNone = SIZE_MAX;

  size_t wide_input = kNone;     // this one input is float32, and is narrowed as it is read
  uint32_t divisor = 1;          // of an average
  Store store = Store::kCached;  // of `floats`
};

// Adds bfloat16 inputs in fp32, from first to last, and rounds once: the bits are those of `reduce` on bfloat16.
// The result goes to `halves` and, widened, to `floats`. Either may be null, or equal to an input of its own type.
void sum_narrowed(const NarrowSum& how, std::span<const void* const> inputs, size_t count, void* halves,
                  void* floats = nullptr);

}  // namespace sennit::kernels
