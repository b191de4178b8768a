#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

// The calling thread's floating-point control register. Frameworks, and any library linked with -ffast-math, may set
// it to flush subnormals, and ranks would then disagree on a sum.
namespace sennit::kernels {

#if defined(__x86_64__)

using FloatMode = uint32_t;  // MXCSR
inline constexpr FloatMode kDefaultFloatMode = 0x1f80;
inline constexpr FloatMode kFloatStatusFlags = 0x3f;
inline FloatMode float_mode() { return _mm_getcsr(); }
inline void set_float_mode(FloatMode mode) { _mm_setcsr(mode); }

#elif defined(__aarch64__)

using FloatMode = uint64_t;  // FPCR
inline constexpr FloatMode kDefaultFloatMode = 0;
inline constexpr FloatMode kFloatStatusFlags = 0;
inline FloatMode float_mode() {
  FloatMode mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(FloatMode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }

#else  // The thread's mode is left as it is.

using FloatMode = uint32_t;
inline constexpr FloatMode kDefaultFloatMode = 0;
inline constexpr FloatMode kFloatStatusFlags = 0;
inline FloatMode float_mode() { return kDefaultFloatMode; }
inline void set_float_mode(FloatMode /*mode*/) {}

#endif

inline bool is_default(FloatMode mode) { return (mode & ~kFloatStatusFlags) == kDefaultFloatMode; }

}  // namespace sennit::kernels
