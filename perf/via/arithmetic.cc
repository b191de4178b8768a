#include "perf/via/arithmetic.h"

#include <array>
#include <cstring>

#include "kernels/kernels.h"
#include "perf/pattern.h"

namespace sennit::perf {

ReduceOp wire_op(Op op) { return op == Op::kAvg || op == Op::kMulSum ? ReduceOp::kSum : static_cast<ReduceOp>(op); }

Arithmetic::Arithmetic(const Call& call) {
  if (!traits(call.collective).reduces) return;
  type_ = call.type;
  op_ = wire_op(call.op);
  if (call.op == Op::kMulSum) factor_ = encode(type_, mulsum_factor(call.rank));
  if (call.op == Op::kAvg && is_float(type_)) factor_ = encode(type_, 1.0 / call.ranks);
  if (call.op == Op::kAvg && !is_float(type_)) divisor_ = call.ranks;
}

void Arithmetic::load(std::byte* to, const std::byte* input, uint64_t bytes) const {
  if (factor_) {
    kernels::scale(type_, input, &*factor_, bytes / size_of(type_), to);
  } else if (to != input) {
    std::memcpy(to, input, bytes);
  }
}

void Arithmetic::store(std::byte* output, const std::byte* from, uint64_t bytes) const {
  if (divisor_ > 1) {
    std::array<const void*, 1> inputs = {from};
    kernels::reduce({.type = type_, .op = ReduceOp::kAvg, .divisor = divisor_}, inputs, bytes / size_of(type_), output);
  } else {
    std::memcpy(output, from, bytes);
  }
}

void Arithmetic::combine(std::byte* to, const std::byte* received, const std::byte* input, uint64_t bytes, bool last,
                         std::byte* echo) const {
  if (factor_) load(to, input, bytes);
  std::array<const void*, 2> inputs = {received, factor_ ? to : input};
  ReduceOp op = last && divisor_ > 1 ? ReduceOp::kAvg : op_;
  kernels::reduce({.type = type_, .op = op, .divisor = divisor_}, inputs, bytes / size_of(type_), to, echo);
}

}  // namespace sennit::perf
