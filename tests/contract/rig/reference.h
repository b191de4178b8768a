#pragma once

#include "tests/contract/rig/abi.h"
#include "tests/contract/rig/buffer.h"

namespace contract {

size_t size_of(Type type);
bool is_float(Type type);

// The inputs of a reduction and its result. Integers use all their bits and wrap. Floats are chosen so that every
// partial result is exact, which makes the expected bits the same for any order of reduction.
struct Reference {
  Reference(Type element_type, Op reduction, int members, int member);

  Type type;
  Op op;
  Pattern input;  // of that member
  Pattern result;
  std::string name;
};

// Quiet and signalling NaNs, both infinities, both zeros, denormals, the largest numbers and random bits, mixed
// differently for each seed.
Pattern awkward_values(Type type, uint64_t seed);

}  // namespace contract
