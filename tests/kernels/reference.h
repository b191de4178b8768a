#pragma once

#include <cstdint>
#include <span>

#include "kernels/kernels.h"

// The rules of docs/kernels.md, one element at a time, sharing no code or method with kernels/. An element is its
// bits, in the low end of a word.
namespace sennit::kernels::reference {

double decode(DataType float_type, uint64_t element);
uint64_t encode(DataType float_type, double value);
uint64_t reduce(const Reduction& how, std::span<const uint64_t> elements);

}  // namespace sennit::kernels::reference
