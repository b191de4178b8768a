#pragma once

#include <cstddef>
#include <mutex>
#include <span>

#include "kernels/cuda/abi.h"
#include "kernels/kernels.h"

namespace sennit::cuda {

// A tensor, and where it lies in a packed buffer.
struct Piece {
  void* tensor;
  size_t offset;
  size_t bytes;
};

// Checks a call, and turns it into launches. Launcher gives them to a GPU, and the tests run them on the CPU.
//
// A call only adds work to `stream`; it neither waits nor allocates. Any thread may call. Buffers are device memory or
// pinned host memory, with any alignment. Nothing outside the stated ranges is read or written. A `factor` and the
// spans themselves are host memory, and are read before the call returns.
class Dispatcher {
 public:
  static constexpr size_t kMostInputs = 65536;

  virtual ~Dispatcher() = default;

  // As in kernels/kernels.h, with the same bits. `how.store` has no effect. Reductions of more than 128 inputs share
  // one table of addresses, so each waits on the device for the one before, even on another stream.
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

 protected:
  // A launch has at most `blocks` blocks, and so occupies at most that many multiprocessors.
  explicit Dispatcher(unsigned blocks);

  static std::span<const char* const> kernel_names();

  // `kernel` is an index into kernel_names(). A block has kThreads threads.
  virtual void launch(size_t kernel, unsigned blocks, const void* arguments, Stream stream) const = 0;

  // Room for kMostInputs addresses, which is the stream's own until it reaches return_table(). Called under a lock.
  virtual Address borrow_table(Stream stream) const = 0;
  virtual void return_table(Stream stream) const = 0;

 private:
  void reduce_from(uint64_t seed, const kernels::Reduction& how, std::span<const void* const> inputs, size_t count,
                   void* output, void* echo, Stream stream) const;
  void fill_table(Address table, std::span<const void* const> inputs, Stream stream) const;
  void copy_pieces(std::span<const Piece> pieces, const void* packed, bool packs, Stream stream) const;
  unsigned blocks_for(uint64_t work, uint64_t per_block) const;

  unsigned most_blocks_;
  mutable std::mutex table_mutex_;
};

}  // namespace sennit::cuda
