#pragma once

#include <cstdint>

#include "kernels/cuda/driver.h"

// Words in host memory that CUDA streams can wait for. A mark is a word and the value that it will reach. Words only
// count up and are never freed, so a mark stays good when its word has gone on to others. Thread-safe.
namespace sennit::device::marks {

// Lets the GPUs see the words. Calls CUDA, in the current context, and may wait for the device.
void prepare();

// 0 if every word is taken.
uint64_t take(int ordinal);

// Lets the streams go, by a store alone. Once for each mark. Exiting passes all of them.
void pass(uint64_t mark);

bool any_taken();

// Calls CUDA. Throws unless the stream is of the mark's GPU.
void hold(cuda::Stream stream, uint64_t mark);

}  // namespace sennit::device::marks
