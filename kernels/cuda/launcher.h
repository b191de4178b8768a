#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "kernels/cuda/driver.h"
#include "kernels/kernels.h"

namespace sennit::cuda {

// False if the library was built without nvcc.
bool has_kernels();

// A tensor, and where it lies in a packed buffer.
struct Piece {
  void* tensor;
  size_t offset;
  size_t bytes;
};

// The CUDA kernels, loaded into one context. The constructor loads every function and makes the only allocation; it
// and the destructor may wait for the device. The other calls only add work to `stream`, which must belong to the
// context. Any thread may make them, whichever context is current there.
//
// Buffers are device memory or pinned host memory, with any alignment. Nothing outside the stated ranges is read or
// written. A `factor` and the spans themselves are host memory, and are read before the call returns.
class Launcher {
 public:
  static constexpr size_t kMostInputs = 65536;

  // A launch has at most `blocks` blocks, and so occupies at most that many multiprocessors.
  // Throws if there are no kernels, or none for this GPU.
  Launcher(Context context, unsigned blocks);
  ~Launcher();

  // As in kernels/kernels.h, with the same bits. `how.store` has no effect. Reductions of more than 128 inputs share
  // one table of addresses, so each waits for the one before, even on another stream.
  void reduce(const kernels::Reduction& how, std::span<const void* const> inputs, size_t count, void* output,
              void* echo, Stream stream) const;
  void scale(DataType type, const void* input, const void* factor, size_t count, void* output, Stream stream) const;

  // output[i] = input[i] * factor, from one float type to another. The product is taken in fp32, or in fp64 if either
  // type is float64. `output` may equal `input` if the types are of one size.
  void convert(DataType from, const void* input, double factor, size_t count, DataType to, void* output,
               Stream stream) const;

  // Copy each tensor to its place in `packed`, or back, in one launch for every 144 pieces.
  void pack(std::span<const Piece> pieces, void* packed, Stream stream) const;
  void unpack(std::span<const Piece> pieces, const void* packed, Stream stream) const;

 private:
  struct Loaded;
  std::unique_ptr<Loaded> loaded_;
};

}  // namespace sennit::cuda
