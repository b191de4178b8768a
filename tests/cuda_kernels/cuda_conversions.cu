// Shows that kernels/element.h compiles as device code, and compares its conversions with CUDA's on the host.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdio>

#include "kernels/element.h"

using namespace sennit::kernels;

template <class Format>
__host__ __device__ uint32_t greater(uint32_t a, uint32_t b) {
  return Format::template narrow<uint32_t>(combine_reals<sennit::ReduceOp::kMax, uint32_t>(
      Format::template widen<float>(a), Format::template widen<float>(b)));
}

__global__ void on_device(uint32_t* words) {
  words[0] = greater<Float16>(words[0], greater<Bfloat16>(words[1], greater<Float8E4M3>(words[2], words[3])));
  words[1] = canonical_bits<uint32_t>(as<float>(words[1])) + divide_integer(words[2], words[3]);
}

static bool agree(float value) {
  return Float16::narrow<uint32_t>(value) == __half_raw(__half(value)).x &&
         Bfloat16::narrow<uint32_t>(value) == __nv_bfloat16_raw(__nv_bfloat16(value)).x &&
         Float8E4M3::narrow<uint32_t>(value) == __nv_fp8_e4m3(value).__x &&
         Float8E5M2::narrow<uint32_t>(value) == __nv_fp8_e5m2(value).__x;
}

// Every tie of every format is a multiple of 4096 in the bits of fp32.
int main() {
  for (uint32_t high = 0; high < 1U << 20; ++high) {
    for (const uint32_t low : {0U, 1U, 4095U}) {
      if (agree(as<float>(high << 12 | low))) continue;
      std::printf("CUDA converts 0x%08x differently\n", high << 12 | low);
      return 1;
    }
  }
  return 0;
}
