#pragma once

#include <cstddef>
#include <cstdint>

#include "perf/collective.h"

namespace sennit::perf {

// The bits of `value` in `type`, rounded to nearest even. It must be within the type's range.
// Shares no code with the kernels, whose results it judges.
uint64_t encode(DataType type, double value);

// The data of one checked run: a pseudo-random function of seed, rank and index. Reductions get inputs whose result
// is exact in any order, even in the smallest floats. Values are returned as bits.
class Pattern {
 public:
  // Values repeat after this many elements, so that large buffers are filled and compared at memory speed. It is
  // prime, so a block that lands a whole number of blocks away still differs.
  static constexpr uint64_t kPeriod = 16381;

  // A float32 sum with an `error`, as WireBound gives it, gets inputs that use every bit, and so must be rounded.
  Pattern(const Call& call, uint64_t seed, double error = 0);

  uint64_t input(int rank, uint64_t index) const;
  uint64_t reduced(uint64_t index) const;

  // How far apart two results may be, in units in the last place.
  uint64_t tolerance() const { return op_ == Op::kAvg && is_float(type_) ? 2 : 0; }

  bool is_rounded() const { return error_ > 0; }
  // How far a rounded result may be from `reduced`.
  double allowance(uint64_t index) const;

 private:
  uint64_t random(int rank, uint64_t index) const;
  int turn(int rank, uint64_t index) const;
  bool any_bits_do() const;
  double summand(int rank, uint64_t index) const;
  double factor(int rank, uint64_t index) const;
  double value(int rank, uint64_t index) const;
  double reduced_value(uint64_t index) const;
  uint64_t reduced_bits(uint64_t index) const;

  DataType type_;
  Op op_;
  bool reduces_;
  int ranks_;
  uint64_t seed_;
  double error_;
  uint64_t exact_limit_;  // the type holds every whole number up to this
};

}  // namespace sennit::perf
