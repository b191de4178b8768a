// 128-bit vectors, which the compiler maps to what every processor of the target has: NEON, SSE2 or scalar code.
#if defined(__x86_64__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "kernels/loops.h"

namespace sennit::kernels {
namespace {

struct Portable {
  static constexpr size_t kBytes = 16;
  using Words = VectorOf<uint64_t, kBytes>::Type;
  using Floats = VectorOf<float, kBytes>::Type;

#ifdef __x86_64__
  static void stream(std::byte* to, Words raw) { _mm_stream_si128(reinterpret_cast<__m128i*>(to), as<__m128i>(raw)); }
  static void fence() { _mm_sfence(); }
#else
  // Ordinary stores, which the caller's release orders like any other.
  static void stream(std::byte* to, Words raw) { store(to, raw); }
  static void fence() {}
#endif

#ifdef __aarch64__
  static constexpr bool kConvertsHalf = true;

  static void widen_half(Words raw, Floats& low, Floats& high) {
    low = as<Floats>(vcvt_f32_f16(vget_low_f16(as<float16x8_t>(raw))));
    high = as<Floats>(vcvt_high_f32_f16(as<float16x8_t>(raw)));
  }

  static Words narrow_half(Floats low, Floats high) {
    return as<Words>(vcvt_high_f16_f32(vcvt_f16_f32(as<float32x4_t>(low)), as<float32x4_t>(high)));
  }
#else
  static constexpr bool kConvertsHalf = false;
#endif
};

}  // namespace

constinit const Path kPortablePath = make_path<Portable>("portable");

}  // namespace sennit::kernels
