#pragma once

#include <type_traits>

#include "kernels/element.h"
#include "kernels/vector.h"

// An accumulator holds the running result for one vector of elements:
//   start(raw)               makes it from the first input
//   add(accumulator, raw)    takes in the next input
//   finish(accumulator, divisor)   gives the output
namespace sennit::kernels {

template <class Isa, class Integer, ReduceOp kOp>
struct IntegerAccumulator {
  static constexpr bool kCompares = kOp == ReduceOp::kMax || kOp == ReduceOp::kMin;
  using Lanes = Vector<Isa, std::conditional_t<kCompares, Integer, std::make_unsigned_t<Integer>>>;
  Lanes lanes;

  SENNIT_INLINE IntegerAccumulator start(Raw<Isa> raw) { return {as<Lanes>(raw)}; }
  SENNIT_INLINE void add(IntegerAccumulator& sum, Raw<Isa> raw) { sum.lanes = combine<kOp>(sum.lanes, as<Lanes>(raw)); }

  SENNIT_INLINE Raw<Isa> finish(const IntegerAccumulator& sum, [[maybe_unused]] uint32_t divisor) {
    auto result = as<Vector<Isa, Integer>>(sum.lanes);
    if constexpr (kOp == ReduceOp::kAvg) {
      for (size_t lane = 0; lane < Isa::kBytes / sizeof(Integer); ++lane) {
        result[lane] = divide_integer<Integer>(result[lane], divisor);
      }
    }
    return as<Raw<Isa>>(result);
  }
};

// A layout unpacks one raw vector into kParts vectors of `Scalar`, in any order of lanes, and packs them again.
template <class Isa, class Float>
struct NativeLayout {
  static constexpr int kParts = 1;
  using Scalar = Float;
  using Real = Vector<Isa, Float>;
  using Bits = Vector<Isa, Unsigned<sizeof(Float)>>;

  SENNIT_INLINE void unpack(Raw<Isa> raw, Real* parts) { parts[0] = as<Real>(raw); }
  SENNIT_INLINE Raw<Isa> pack(const Real* parts) { return as<Raw<Isa>>(canonical_bits<Bits>(parts[0])); }
};

// Part k takes the k-th element of every 32-bit lane, which needs only shifts and no shuffle.
template <class Isa, class Format, int kCodeBits>
struct InterleavedLayout {
  static constexpr int kParts = 32 / kCodeBits;
  using Scalar = float;
  using Real = Vector<Isa, float>;
  using Bits = Vector<Isa, uint32_t>;

  SENNIT_INLINE void unpack(Raw<Isa> raw, Real* parts) {
#pragma GCC unroll 4
    for (int k = 0; k < kParts; ++k) parts[k] = Format::template widen<Real>(as<Bits>(raw) >> (k * kCodeBits));
  }

  SENNIT_INLINE Raw<Isa> pack(const Real* parts) {
    Bits codes{};
#pragma GCC unroll 4
    for (int k = 0; k < kParts; ++k) codes |= Format::template narrow<Bits>(parts[k]) << (k * kCodeBits);
    return as<Raw<Isa>>(codes);
  }
};

template <class Isa>
struct HardwareHalfLayout {
  static constexpr int kParts = 2;
  using Scalar = float;
  using Real = Vector<Isa, float>;
  using Bits = Vector<Isa, uint32_t>;

  SENNIT_INLINE void unpack(Raw<Isa> raw, Real* parts) { Isa::widen_half(raw, parts[0], parts[1]); }

  // The instructions keep the top of a NaN's payload, so a canonical NaN stays canonical.
  SENNIT_INLINE Raw<Isa> pack(const Real* parts) {
    return Isa::narrow_half(as<Real>(canonical_bits<Bits>(parts[0])), as<Real>(canonical_bits<Bits>(parts[1])));
  }
};

template <class Isa>
using HalfLayout = std::conditional_t<Isa::kConvertsHalf, HardwareHalfLayout<Isa>, InterleavedLayout<Isa, Float16, 16>>;

template <class Isa, class Layout, ReduceOp kOp>
struct FloatAccumulator {
  typename Layout::Real parts[Layout::kParts];

  SENNIT_INLINE FloatAccumulator start(Raw<Isa> raw) {
    FloatAccumulator sum;
    Layout::unpack(raw, sum.parts);
    return sum;
  }

  SENNIT_INLINE void add(FloatAccumulator& sum, Raw<Isa> raw) {
    const FloatAccumulator next = start(raw);
#pragma GCC unroll 4
    for (int k = 0; k < Layout::kParts; ++k) {
      sum.parts[k] = combine_reals<kOp, typename Layout::Bits>(sum.parts[k], next.parts[k]);
    }
  }

  SENNIT_INLINE Raw<Isa> finish(FloatAccumulator sum, [[maybe_unused]] uint32_t divisor) {
    if constexpr (kOp == ReduceOp::kAvg) {
#pragma GCC unroll 4
      for (int k = 0; k < Layout::kParts; ++k) sum.parts[k] /= static_cast<typename Layout::Scalar>(divisor);
    }
    return Layout::pack(sum.parts);
  }
};

}  // namespace sennit::kernels
