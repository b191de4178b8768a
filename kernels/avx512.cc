// Compiled with the flags in mk/kernels.mk.
#ifdef __x86_64__

#include <immintrin.h>

#include "kernels/loops.h"

namespace sennit::kernels {
namespace {

struct Avx512 {
  static constexpr size_t kBytes = 64;
  static constexpr bool kConvertsHalf = true;
  using Words = VectorOf<uint64_t, kBytes>::Type;
  using Floats = VectorOf<float, kBytes>::Type;

  // The forms without a mask trip -Wmaybe-uninitialized in GCC 12. A full mask compiles to the same instructions.
  static constexpr __mmask16 kAll16 = 0xffff;
  static constexpr __mmask8 kAll8 = 0xff;

  static void stream(std::byte* to, Words raw) {
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to), as<__m512i>(raw));
  }
  static void fence() { _mm_sfence(); }

  static void widen_half(Words raw, Floats& low, Floats& high) {
    low = _mm512_maskz_cvtph_ps(kAll16, _mm512_maskz_extracti64x4_epi64(kAll8, as<__m512i>(raw), 0));
    high = _mm512_maskz_cvtph_ps(kAll16, _mm512_maskz_extracti64x4_epi64(kAll8, as<__m512i>(raw), 1));
  }

  static Words narrow_half(Floats low, Floats high) {
    const __m256i first = _mm512_maskz_cvtps_ph(kAll16, low, _MM_FROUND_TO_NEAREST_INT);
    const __m256i second = _mm512_maskz_cvtps_ph(kAll16, high, _MM_FROUND_TO_NEAREST_INT);
    return as<Words>(_mm512_maskz_inserti64x4(kAll8, _mm512_castsi256_si512(first), second, 1));
  }
};

}  // namespace

constinit const Path kAvx512Path = make_path<Avx512>("avx512");

}  // namespace sennit::kernels

#endif
