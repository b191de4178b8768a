#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "perf/collective.h"

namespace sennit::perf {

// What travels for this reduction: NCCL turns avg and mulsum into a sum.
ReduceOp wire_op(Op op);

// The work of NCCL's GPU kernel, done on the host: floats are scaled before an average and integers divided after it.
class Arithmetic {
 public:
  Arithmetic() = default;
  explicit Arithmetic(const Call& call);

  // From the user's input.
  void load(std::byte* to, const std::byte* input, uint64_t bytes) const;
  // Into the user's output, from a finished reduction.
  void store(std::byte* output, const std::byte* from, uint64_t bytes) const;

  // Reduces what was received with the user's input. `echo`, unless null, gets the result too.
  void combine(std::byte* to, const std::byte* received, const std::byte* input, uint64_t bytes, bool last,
               std::byte* echo) const;

 private:
  DataType type_ = DataType::kUint8;
  ReduceOp op_ = ReduceOp::kSum;
  std::optional<uint64_t> factor_;
  uint32_t divisor_ = 1;
};

}  // namespace sennit::perf
