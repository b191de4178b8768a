#pragma once

#include "base/error.h"
#include "kernels/kernels.h"

// The checks of arguments that the CPU and CUDA kernels share.
namespace sennit::kernels {

[[noreturn, gnu::cold]] inline void reject(const char* reason) { throw Error(Fault::kInvalidArgument, reason); }

inline void check(DataType type) {
  if (static_cast<int>(type) >= kDataTypes) reject("a kernel was given a data type that does not exist");
}

inline void check(const Reduction& how, size_t input_count) {
  check(how.type);
  if (static_cast<int>(how.op) >= kReduceOpsWithBitwise || (is_bitwise(how.op) && is_float(how.type))) {
    reject("a kernel was given a reduction that does not exist for its type");
  }
  if (input_count == 0) reject("a reduction needs at least one input");
  if (how.divisor == 0 && how.op == ReduceOp::kAvg) reject("an average needs a divisor of at least 1");
}

}  // namespace sennit::kernels
