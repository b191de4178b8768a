#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/element.h"
#include "kernels/types.h"

// A codec widens the bits of an element, its Code, to the Value that arithmetic is done in, and narrows it again.
//
// In software, float16 and fp8 would be slower than a GPU's memory, so device code uses the conversion instructions.
// They follow the rules of element.h, and are the only arithmetic here that the CPU does not run as written.
namespace sennit::cuda {

constexpr bool is_signed_integer(DataType type) {
  return type == DataType::kInt8 || type == DataType::kInt32 || type == DataType::kInt64;
}

template <DataType kType>
struct Codec {
  using Code = kernels::Unsigned<size_of(kType)>;
  using Value = std::conditional_t<is_signed_integer(kType), std::make_signed_t<Code>, Code>;

  SENNIT_INLINE Value widen(Code code) { return static_cast<Value>(code); }
  SENNIT_INLINE Code narrow(Value value) { return static_cast<Code>(value); }
};

template <class Real>
struct NativeCodec {
  using Code = kernels::Unsigned<sizeof(Real)>;
  using Value = Real;

  SENNIT_INLINE Real widen(Code code) { return kernels::as<Real>(code); }
  SENNIT_INLINE Code narrow(Real value) { return kernels::canonical_bits<Code>(value); }
};

template <class Format, class Bits>
struct SoftwareCodec {
  using Code = Bits;
  using Value = float;

  SENNIT_INLINE float widen(Code code) { return Format::template widen<float>(uint32_t{code}); }
  SENNIT_INLINE Code narrow(float value) { return static_cast<Code>(Format::template narrow<uint32_t>(value)); }
};

template <>
struct Codec<DataType::kFloat32> : NativeCodec<float> {};
template <>
struct Codec<DataType::kFloat64> : NativeCodec<double> {};
template <>
struct Codec<DataType::kBfloat16> : SoftwareCodec<kernels::Bfloat16, uint16_t> {};

template <>
struct Codec<DataType::kFloat16> : SoftwareCodec<kernels::Float16, uint16_t> {
#ifdef __CUDA_ARCH__
  SENNIT_INLINE float widen(uint16_t code) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(code));
    return value;
  }

  SENNIT_INLINE uint16_t narrow(float value) {
    uint16_t code;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(code) : "f"(value));
    return kernels::replace_nan(value, code, uint16_t{0x7fff});
  }
#endif
};

// The instructions for fp8 convert pairs. One element uses the low half.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
#define SENNIT_FP8_INSTRUCTIONS(format)                                              \
  SENNIT_INLINE float widen(uint8_t code) {                                          \
    uint32_t halves;                                                                 \
    asm("cvt.rn.f16x2." format "x2 %0, %1;" : "=r"(halves) : "h"(uint16_t{code}));   \
    return Codec<DataType::kFloat16>::widen(static_cast<uint16_t>(halves));          \
  }                                                                                  \
  SENNIT_INLINE uint8_t narrow(float value) {                                        \
    uint16_t codes;                                                                  \
    asm("cvt.rn.satfinite." format "x2.f32 %0, %1, %1;" : "=h"(codes) : "f"(value)); \
    return kernels::replace_nan(value, static_cast<uint8_t>(codes), uint8_t{0x7f});  \
  }
#else
#define SENNIT_FP8_INSTRUCTIONS(format)
#endif

template <>
struct Codec<DataType::kFloat8E4M3> : SoftwareCodec<kernels::Float8E4M3, uint8_t> {
  SENNIT_FP8_INSTRUCTIONS("e4m3")
};
template <>
struct Codec<DataType::kFloat8E5M2> : SoftwareCodec<kernels::Float8E5M2, uint8_t> {
  SENNIT_FP8_INSTRUCTIONS("e5m2")
};

}  // namespace sennit::cuda
