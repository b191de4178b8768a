// Compiled with the flags in mk/kernels.mk.
#ifdef __x86_64__

#include <immintrin.h>

#include "kernels/loops.h"

namespace sennit::kernels {
namespace {

struct Avx2 {
  static constexpr size_t kBytes = 32;
  static constexpr bool kConvertsHalf = true;
  using Words = VectorOf<uint64_t, kBytes>::Type;
  using Floats = VectorOf<float, kBytes>::Type;

  static void stream(std::byte* to, Words raw) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to), as<__m256i>(raw));
  }
  static void fence() { _mm_sfence(); }

  static void widen_half(Words raw, Floats& low, Floats& high) {
    low = _mm256_cvtph_ps(_mm256_castsi256_si128(as<__m256i>(raw)));
    high = _mm256_cvtph_ps(_mm256_extracti128_si256(as<__m256i>(raw), 1));
  }

  static Words narrow_half(Floats low, Floats high) {
    return as<Words>(_mm256_setr_m128i(_mm256_cvtps_ph(low, _MM_FROUND_TO_NEAREST_INT),
                                       _mm256_cvtps_ph(high, _MM_FROUND_TO_NEAREST_INT)));
  }
};

}  // namespace

constinit const Path kAvx2Path = make_path<Avx2>("avx2");

}  // namespace sennit::kernels

#endif
