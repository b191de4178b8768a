#pragma once

#include <span>
#include <string_view>

#include "tests/cuda_kernels/rig.h"

// What the CUDA kernels must pass, on a GPU and on the CPU alike. The checks do without GoogleTest.
namespace sennit::cuda::test {

struct Check {
  const char* name;
  void (*run)(Rig&);
  bool quick;  // the quick checks are small, and between them run both loops and the edges of every kernel
};

std::span<const Check> reduction_checks();
std::span<const Check> conversion_checks();
std::span<const Check> copy_checks();
std::vector<Check> all_checks();

// A sum, a conversion and a copy of a little more than `bytes`, a power of two, in three buffers of that size. Only
// the first and the last 100 KB are compared. With a power of two of `blocks`, those are the work of the first 16.
void check_long_ranges(Rig& rig, size_t bytes, unsigned blocks);

}  // namespace sennit::cuda::test
