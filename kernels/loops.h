#pragma once

#include <type_traits>

#include "kernels/accumulator.h"
#include "kernels/path.h"
#include "kernels/vector.h"
#include "kernels/wire_loops.h"

// The loops of every path, and make_path(), which compiles them for one instruction set. A long range has a body of
// whole cache lines of the output, and an edge on either side. Offsets are in bytes.
namespace sennit::kernels {

inline constexpr size_t kLineBytes = 64;
// A shorter range is all edge.
inline constexpr size_t kShortestBody = 4 * kLineBytes;
// Hardware prefetchers start slowly and stop at each page's end.
inline constexpr size_t kPrefetchBytes = 512;
// Converting small floats fills the processor's window of instructions, so it reads less far ahead by itself.
inline constexpr size_t kConvertingPrefetchBytes = 2048;
// More inputs than this, read side by side, would overflow a set of the first-level cache.
inline constexpr size_t kMostStreams = 8;
// Of accumulators, on the stack.
inline constexpr size_t kTileBytes = 16384;

SENNIT_INLINE size_t lesser(size_t a, size_t b) { return a < b ? a : b; }
SENNIT_INLINE size_t bytes_to_next_line(const std::byte* at) { return -reinterpret_cast<uintptr_t>(at) % kLineBytes; }
SENNIT_INLINE size_t whole_lines(size_t bytes) { return bytes - bytes % kLineBytes; }
SENNIT_INLINE const std::byte* advance(const void* base, size_t at) { return static_cast<const std::byte*>(base) + at; }

// Stays inside the range: the lines past it may belong to another core.
SENNIT_INLINE void prefetch(const void* const* inputs, size_t input_count, size_t at, size_t end) {
  for (size_t i = 0; i < input_count; ++i) __builtin_prefetch(advance(inputs[i], lesser(at, end - 1)));
}

// Where results go. The loops hold it by value, or each store could alias it and its fields would be read again.
struct Sink {
  std::byte* output;
  std::byte* echo;
  uint32_t divisor;
  bool streaming;
};

// Every input's vector is read before the output's is written, which lets the output equal an input.
template <class Isa, class Accumulator, size_t kElementBytes>
class Reducer {
 public:
  static void run(const Job& job) {
    if (job.bytes < kShortestBody) return edge(job, 0, job.bytes);
    long_range(job);
  }

 private:
  // copy() is a sum of bytes from one input.
  static constexpr bool kCopies = std::is_same_v<Accumulator, IntegerAccumulator<Isa, uint8_t, ReduceOp::kSum>>;
  static constexpr bool kConverts = sizeof(Accumulator) > Isa::kBytes;

  [[gnu::noinline]] static void long_range(const Job& job) {
    // If no element starts a line, the body is unaligned and cannot stream.
    const bool aligned = bytes_to_next_line(job.output) % kElementBytes == 0;
    const size_t begin = aligned ? bytes_to_next_line(job.output) : 0;
    const size_t end = begin + whole_lines(job.bytes - begin);
    const Sink sink{job.output, job.echo, job.divisor, aligned && job.store == Store::kStreaming};
    if (begin > 0) edge(job, 0, begin);
    if (kCopies && job.input_count == 1) {
      const void* const only[] = {job.inputs[0]};
      side_by_side(only, 1, sink, begin, end);
    } else if (job.input_count == 2) {
      const void* const pair[] = {job.inputs[0], job.inputs[1]};
      if (sink.streaming && sink.echo == nullptr) {
        // A loop without the sink's branches keeps more loads in flight.
        side_by_side(pair, 2, {sink.output, nullptr, sink.divisor, true}, begin, end);
      } else {
        side_by_side(pair, 2, sink, begin, end);
      }
    } else if (job.input_count <= kMostStreams) {
      side_by_side(job.inputs, job.input_count, sink, begin, end);
    } else {
      tiled(job.inputs, job.input_count, sink, begin, end);
    }
    if (end < job.bytes) edge(job, end, job.bytes);
    if (sink.streaming) Isa::fence();
  }

  [[gnu::noinline]] static void edge(const Job& job, size_t at, size_t end) {
    for (; end - at >= Isa::kBytes; at += Isa::kBytes) piece<Isa::kBytes>(job, at);
    remainder<Isa::kBytes / 2>(job, at, end - at);
  }

  // One piece for each bit of `bytes`.
  template <size_t kSize>
  SENNIT_INLINE void remainder(const Job& job, size_t at, size_t bytes) {
    if ((bytes & kSize) != 0) piece<kSize>(job, at);
    if constexpr (kSize > kElementBytes) remainder<kSize / 2>(job, at + (bytes & kSize), bytes);
  }

  template <size_t kSize>
  SENNIT_INLINE void piece(const Job& job, size_t at) {
    const Raw<Isa> result = Accumulator::finish(accumulate<kSize>(job.inputs, job.input_count, at), job.divisor);
    store_piece<Isa, kSize>(job.output + at, result);
    if (job.echo != nullptr) store_piece<Isa, kSize>(job.echo + at, result);
  }

  SENNIT_INLINE void side_by_side(const void* const* inputs, size_t input_count, Sink sink, size_t begin, size_t end) {
    const size_t ahead = kConverts && input_count <= 2 ? kConvertingPrefetchBytes : kPrefetchBytes;
    for (size_t line = begin; line < end; line += kLineBytes) {
      prefetch(inputs, input_count, line + ahead, end);
#pragma GCC unroll 2
      for (size_t within = 0; within < kLineBytes; within += Isa::kBytes) {
        emit(sink, line + within, accumulate(inputs, input_count, line + within));
      }
    }
  }

  // Reads kMostStreams inputs at a time into a tile of accumulators.
  [[gnu::noinline]] static void tiled(const void* const* inputs, size_t input_count, Sink sink, size_t begin,
                                      size_t end) {
    constexpr size_t kVectors = kTileBytes / sizeof(Accumulator);
    Accumulator tile[kVectors];
    for (size_t base = begin; base < end; base += kVectors * Isa::kBytes) {
      const size_t vectors = lesser(kVectors, (end - base) / Isa::kBytes);
      for (size_t first = 0; first < input_count; first += kMostStreams) {
        const size_t last = lesser(first + kMostStreams, input_count);
        for (size_t v = 0; v < vectors; ++v) {
          const size_t at = base + v * Isa::kBytes;
          if (v % (kLineBytes / Isa::kBytes) == 0) prefetch(inputs + first, last - first, at + kPrefetchBytes, end);
          Accumulator sum = first == 0 ? accumulate(inputs, 1, at) : tile[v];
          for (size_t i = first == 0 ? 1 : first; i < last; ++i)
            Accumulator::add(sum, load<Raw<Isa>>(advance(inputs[i], at)));
          tile[v] = sum;
        }
      }
      for (size_t v = 0; v < vectors; ++v) emit(sink, base + v * Isa::kBytes, tile[v]);
    }
  }

  template <size_t kSize = Isa::kBytes>
  SENNIT_INLINE Accumulator accumulate(const void* const* inputs, size_t input_count, size_t at) {
    Accumulator sum = Accumulator::start(load_piece<Isa, kSize>(advance(inputs[0], at)));
    for (size_t i = 1; i < input_count; ++i) Accumulator::add(sum, load_piece<Isa, kSize>(advance(inputs[i], at)));
    return sum;
  }

  SENNIT_INLINE void emit(Sink sink, size_t at, const Accumulator& sum) {
    const Raw<Isa> result = Accumulator::finish(sum, sink.divisor);
    if (sink.streaming) {
      Isa::stream(sink.output + at, result);
    } else {
      store(sink.output + at, result);
    }
    if (sink.echo != nullptr) store(sink.echo + at, result);
  }
};

template <class Isa, class Integer, ReduceOp kOp>
consteval Path::Kernel integer_kernel() {
  constexpr bool kIgnoresSign = kOp == ReduceOp::kSum || kOp == ReduceOp::kProd;
  using Lane = std::conditional_t<kIgnoresSign, std::make_unsigned_t<Integer>, Integer>;
  return Reducer<Isa, IntegerAccumulator<Isa, Lane, kOp>, sizeof(Integer)>::run;
}

template <class Isa, class Layout, ReduceOp kOp>
consteval Path::Kernel float_kernel() {
  return Reducer<Isa, FloatAccumulator<Isa, Layout, kOp>, sizeof(typename Layout::Scalar) / Layout::kParts>::run;
}

template <class Isa, ReduceOp kOp>
consteval void add_kernels(Path& path) {
  const auto set = [&path](DataType type, Path::Kernel kernel) {
    path.kernels[static_cast<int>(type)][static_cast<int>(kOp)] = kernel;
  };
  set(DataType::kInt8, integer_kernel<Isa, int8_t, kOp>());
  set(DataType::kUint8, integer_kernel<Isa, uint8_t, kOp>());
  set(DataType::kInt32, integer_kernel<Isa, int32_t, kOp>());
  set(DataType::kUint32, integer_kernel<Isa, uint32_t, kOp>());
  set(DataType::kInt64, integer_kernel<Isa, int64_t, kOp>());
  set(DataType::kUint64, integer_kernel<Isa, uint64_t, kOp>());
  set(DataType::kFloat16, float_kernel<Isa, HalfLayout<Isa>, kOp>());
  set(DataType::kFloat32, float_kernel<Isa, NativeLayout<Isa, float>, kOp>());
  set(DataType::kFloat64, float_kernel<Isa, NativeLayout<Isa, double>, kOp>());
  set(DataType::kBfloat16, float_kernel<Isa, InterleavedLayout<Isa, Bfloat16, 16>, kOp>());
  set(DataType::kFloat8E4M3, float_kernel<Isa, InterleavedLayout<Isa, Float8E4M3, 8>, kOp>());
  set(DataType::kFloat8E5M2, float_kernel<Isa, InterleavedLayout<Isa, Float8E5M2, 8>, kOp>());
}

// Bits do not care how they are grouped, so one kernel serves all integers.
template <class Isa, ReduceOp kOp>
consteval void add_bitwise_kernels(Path& path) {
  for (int type = 0; !is_float(static_cast<DataType>(type)); ++type) {
    path.kernels[type][static_cast<int>(kOp)] = integer_kernel<Isa, uint8_t, kOp>();
  }
}

template <class Isa>
consteval Path make_path(std::string_view name) {
  using Wire = WireLoops<Isa>;
  Path path{.name = name, .kernels = {}, .narrow = Wire::narrow, .widen = Wire::widen, .sum_narrowed = Wire::sum};
  add_kernels<Isa, ReduceOp::kSum>(path);
  add_kernels<Isa, ReduceOp::kProd>(path);
  add_kernels<Isa, ReduceOp::kMax>(path);
  add_kernels<Isa, ReduceOp::kMin>(path);
  add_kernels<Isa, ReduceOp::kAvg>(path);
  add_bitwise_kernels<Isa, ReduceOp::kAnd>(path);
  add_bitwise_kernels<Isa, ReduceOp::kOr>(path);
  add_bitwise_kernels<Isa, ReduceOp::kXor>(path);
  return path;
}

}  // namespace sennit::kernels
