#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/types.h"

// Element-wise work on host memory, by the widest instructions that this CPU has. Every path gives the same bits.
// Pointers may have any alignment. Nothing outside the stated ranges is read or written.
namespace sennit::kernels {

// kStreaming bypasses the cache, for output that will not be read soon. The stores are fenced before return.
enum class Store : uint8_t { kCached, kStreaming };

struct Reduction {
  DataType type = DataType::kFloat32;
  ReduceOp op = ReduceOp::kSum;
  uint32_t divisor = 1;  // kAvg is a sum divided by this before it is rounded; other reductions ignore it
  Store store = Store::kCached;
};

// output[i] = ((inputs[0][i] op inputs[1][i]) op ...), in one pass over any number of inputs from one up.
// Floats below 32 bits accumulate in fp32 and are rounded once, to nearest even. Integers wrap.
// `output` may equal any input, but must not otherwise overlap one. `echo`, unless null, overlaps nothing and gets
// the same result through the cache: a streaming reduction can so leave a hot copy to send.
void reduce(const Reduction& how, std::span<const void* const> inputs, size_t count, void* output,
            void* echo = nullptr);

// output[i] = input[i] * *factor, where the factor has the same type. `output` may equal `input`.
void scale(DataType type, const void* input, const void* factor, size_t count, void* output);

// The ranges must not overlap.
void copy(void* output, const void* input, size_t bytes, Store store);

// "avx512", "avx2" or "portable".
std::string_view instruction_set();

}  // namespace sennit::kernels
