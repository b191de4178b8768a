#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/types.h"

// What happens to one element: the rules of docs/kernels.md as branch-free expressions. Each function takes scalars
// or, lane by lane, the compiler's vector types. `Real` holds floating-point lanes and `Bits` unsigned lanes of the
// same width. The floating-point mode must be the default one.
//
// The functions are static because the files that include this one are compiled for different instruction sets, and
// the linker must not merge their copies.
#ifdef __CUDACC__
#define SENNIT_INLINE static __host__ __device__ __forceinline__
#else
#define SENNIT_INLINE [[gnu::always_inline]] static inline
#endif

namespace sennit::kernels {

template <size_t kSize>
using Unsigned =
    std::conditional_t<kSize == 1, uint8_t,
                       std::conditional_t<kSize == 2, uint16_t, std::conditional_t<kSize == 4, uint32_t, uint64_t>>>;

template <class To, class From>
SENNIT_INLINE To as(From value) {
  return __builtin_bit_cast(To, value);
}

// Signed integers must come as unsigned, so that they wrap, except for kMax and kMin.
template <ReduceOp kOp, class Lanes>
SENNIT_INLINE Lanes combine(Lanes a, Lanes b) {
  if constexpr (kOp == ReduceOp::kMax) {
    return b > a ? b : a;
  } else if constexpr (kOp == ReduceOp::kMin) {
    return b < a ? b : a;
  } else if constexpr (kOp == ReduceOp::kProd) {
    return static_cast<Lanes>(a * b);
  } else if constexpr (kOp == ReduceOp::kAnd) {
    return static_cast<Lanes>(a & b);
  } else if constexpr (kOp == ReduceOp::kOr) {
    return static_cast<Lanes>(a | b);
  } else if constexpr (kOp == ReduceOp::kXor) {
    return static_cast<Lanes>(a ^ b);
  } else {
    return static_cast<Lanes>(a + b);
  }
}

// kMax and kMin prefer a number to a NaN, and put -0 below +0.
template <ReduceOp kOp, class Bits, class Real>
SENNIT_INLINE Real combine_reals(Real a, Real b) {
  const Real plain = combine<kOp>(a, b);
  if constexpr (kOp == ReduceOp::kMax || kOp == ReduceOp::kMin) {
    const Bits tie = kOp == ReduceOp::kMax ? as<Bits>(a) & as<Bits>(b) : as<Bits>(a) | as<Bits>(b);
    const Real ordered = a == b ? as<Real>(tie) : plain;
    return a == a ? ordered : b;  // NOLINT(misc-redundant-expression): false for a NaN
  } else {
    return plain;
  }
}

// Rounds toward zero.
template <class Integer>
SENNIT_INLINE Integer divide_integer(Integer sum, uint32_t divisor) {
  using Wide = std::conditional_t<std::is_signed_v<Integer>, int64_t, uint64_t>;
  return static_cast<Integer>(static_cast<Wide>(sum) / static_cast<Wide>(divisor));
}

// Processors disagree on the sign and payload of a NaN, so each one becomes `nan`.
template <class Real, class Bits>
SENNIT_INLINE Bits replace_nan(Real value, Bits otherwise, Bits nan) {
  return value == value ? otherwise : nan;  // NOLINT(misc-redundant-expression): false for a NaN
}

// The canonical NaN of every type has all bits set but the sign.
template <class Bits, class Real>
SENNIT_INLINE Bits canonical_bits(Real value) {
  return replace_nan(value, as<Bits>(value), ~Bits{} >> 1);
}

// Drops the low bits, rounding to nearest even.
template <int kDropped, class Bits>
SENNIT_INLINE Bits round_off(Bits bits) {
  return (bits + ((1U << (kDropped - 1)) - 1) + ((bits >> kDropped) & 1U)) >> kDropped;
}

// The formats below convert between fp32 and a code in the low bits of a 32-bit lane. widen() ignores the other bits
// and narrow() clears them.
struct Bfloat16 {
  template <class Real, class Bits>
  SENNIT_INLINE Real widen(Bits code) {
    return as<Real>(code << 16);
  }

  template <class Bits, class Real>
  SENNIT_INLINE Bits narrow(Real value) {
    return replace_nan(value, round_off<16>(as<Bits>(value)), Bits{} + 0x7fffU);
  }
};

// A float with a shorter exponent than fp32's. Codes above kLargest are infinity or NaN. Overflow gives kOverflow.
template <int kExponentBits, int kFractionBits, uint32_t kLargest, uint32_t kOverflow>
struct ShortFloat {
  template <class Real, class Bits>
  SENNIT_INLINE Real widen(Bits code) {
    const Bits rebased = ((code & kMagnitude) << kDropped) + kRebase;
    const Real normal = as<Real>(rebased);
    // Lend a subnormal the leading one that it lacks, then subtract it. No fp32 subnormal arises; those are slow.
    const Real subnormal = as<Real>(rebased + kExponentUnit) - as<float>(kSmallestNormal);
    const Bits finite = normal < as<float>(kSmallestNormal) ? as<Bits>(subnormal) : rebased;
    const Bits magnitude = normal > as<float>((kLargest << kDropped) + kRebase) ? rebased | kInfinity : finite;
    return as<Real>(magnitude | ((code >> kSignShift) << 31));
  }

  template <class Bits, class Real>
  SENNIT_INLINE Bits narrow(Real value) {
    const Real magnitude = as<Real>(as<Bits>(value) & 0x7fffffffU);
    const Real ceiling = as<Real>(Bits{} + ((kOverflow << kDropped) + kRebase));
    const Real clamped = magnitude < ceiling ? magnitude : ceiling;
    const Bits normal = round_off<kDropped>(as<Bits>(clamped) - kRebase);
    const Bits subnormal = as<Bits>(clamped + as<float>(kSubnormalRounder)) - kSubnormalRounder;
    const Bits code = clamped < as<float>(kSmallestNormal) ? subnormal : normal;
    return replace_nan(value, code | ((as<Bits>(value) >> 31) << kSignShift), Bits{} + kMagnitude);
  }

 private:
  static constexpr int kSignShift = kExponentBits + kFractionBits;
  static constexpr int kDropped = 23 - kFractionBits;
  static constexpr uint32_t kMagnitude = (1U << kSignShift) - 1;
  // The rest are bits of fp32.
  static constexpr uint32_t kExponentUnit = 1U << 23;
  static constexpr uint32_t kInfinity = 255 * kExponentUnit;
  static constexpr uint32_t kRebase = (128 - (1U << (kExponentBits - 1))) * kExponentUnit;  // between the two biases
  static constexpr uint32_t kSmallestNormal = kRebase + kExponentUnit;
  // Its last place is worth the smallest subnormal, so adding it makes the processor do the rounding.
  static constexpr uint32_t kSubnormalRounder = kSmallestNormal + kDropped * kExponentUnit;
};

using Float16 = ShortFloat<5, 10, 0x7bff, 0x7c00>;
// These saturate, like the CUDA conversions that NCCL uses.
using Float8E4M3 = ShortFloat<4, 3, 0x7e, 0x7e>;
using Float8E5M2 = ShortFloat<5, 2, 0x7b, 0x7b>;

}  // namespace sennit::kernels
