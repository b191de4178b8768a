#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/access.h"
#include "kernels/cuda/codec.h"

// The reduction kernels. A thread keeps the running results of a few vectors in registers, and takes in the inputs two
// at a time. It reads all of them before it writes, which lets the output equal an input.
namespace sennit::cuda {

// More would lengthen every launch.
inline constexpr uint32_t kListedInputs = 128;

struct ReduceArguments {
  uint64_t count;
  Body body;
  Address output;
  Address echo;   // or 0
  Address table;  // of the inputs' addresses; 0 if they are listed below
  uint64_t seed;  // the element that comes before the first input: the reduction's identity, or scale()'s factor
  uint32_t input_count;
  uint32_t divisor;
  Address inputs[kListedInputs];
};

template <DataType kType, ReduceOp kOp>
struct Reduce {
  using Arguments = ReduceArguments;

  // Bits do not care how they are grouped, so bitwise kernels take the bytes of a vector four at a time.
  using Lanes = Codec<is_bitwise(kOp) ? DataType::kUint32 : kType>;
  using Code = typename Lanes::Code;
  using Value = typename Lanes::Value;
  static constexpr int kLanes = kVectorBytes / sizeof(Code);
  static constexpr int kElementBytes = size_of(kType);
  // As many vectors as the registers have room for.
  static constexpr int kAlignedDepth = kLanes == 16 ? 2 : 4;
  static constexpr int kShiftedDepth = kAlignedDepth / 2;

  template <class Memory>
  SENNIT_INLINE void run(const Arguments& job, Thread thread) {
    if (thread.block == 0) edge<Memory>(job, thread.index);
    if (job.body.aligned) {
      body<Memory, true, kAlignedDepth>(job, thread);
    } else {
      body<Memory, false, kShiftedDepth>(job, thread);
    }
  }

 private:
  SENNIT_INLINE Value add(Value sum, Code code) {
    if constexpr (std::is_floating_point_v<Value>) {
      return kernels::combine_reals<kOp, kernels::Unsigned<sizeof(Value)>>(sum, Lanes::widen(code));
    } else if constexpr (kOp == ReduceOp::kMax || kOp == ReduceOp::kMin) {
      return kernels::combine<kOp>(sum, Lanes::widen(code));
    } else {
      return Lanes::widen(kernels::combine<kOp>(Lanes::narrow(sum), code));
    }
  }

  template <int kCount>
  SENNIT_INLINE void finish([[maybe_unused]] Value* sums, [[maybe_unused]] uint32_t divisor) {
    if constexpr (kOp == ReduceOp::kAvg && std::is_integral_v<Value>) {
      SENNIT_UNROLL
      for (int i = 0; i < kCount; ++i) sums[i] = kernels::divide_integer(sums[i], divisor);
    } else if constexpr (kOp == ReduceOp::kAvg) {
      // A division takes a GPU a dozen instructions. The reciprocal of a power of two is exact, and gives the same
      // bits.
      if ((divisor & (divisor - 1)) == 0) {
        const Value reciprocal = 1 / static_cast<Value>(divisor);
        SENNIT_UNROLL
        for (int i = 0; i < kCount; ++i) sums[i] *= reciprocal;
      } else {
        SENNIT_UNROLL
        for (int i = 0; i < kCount; ++i) sums[i] /= static_cast<Value>(divisor);
      }
    }
  }

  template <class Memory>
  SENNIT_INLINE Address input(const Arguments& job, uint32_t index) {
    if (job.table == 0) return job.inputs[index];
    return Memory::template load<Address>(job.table + index * sizeof(Address));
  }

  template <class Memory>
  SENNIT_INLINE void edge(const Arguments& job, uint32_t nth) {
    const uint64_t element = edge_element(job.body, kVectorBytes / kElementBytes, nth);
    if (element >= job.count) return;
    const uint64_t at = element * kElementBytes;
    Value sum = Lanes::widen(static_cast<Code>(job.seed));
    SENNIT_NO_UNROLL
    for (uint32_t i = 0; i < job.input_count; ++i) {
      sum = add(sum, static_cast<Code>(load_element<Memory, kElementBytes>(input<Memory>(job, i) + at)));
    }
    finish<1>(&sum, job.divisor);
    const Code result = Lanes::narrow(sum);
    store_element<Memory, kElementBytes>(job.output + at, result);
    if (job.echo != 0) store_element<Memory, kElementBytes>(job.echo + at, result);
  }

  template <class Memory, bool kAligned, int kDepth>
  SENNIT_INLINE void body(const Arguments& job, Thread thread) {
    using Vectors = Batch<kDepth, kThreads>;
    constexpr uint64_t kTile = kDepth * kThreads;
    const Value seed = Lanes::widen(static_cast<Code>(job.seed));
    SENNIT_NO_UNROLL
    for (uint64_t group = thread.block * kTile + thread.index; group < job.body.groups;
         group += thread.blocks * kTile) {
      const Vectors batch = Vectors::within(job.body.groups - group);
      const uint64_t at = job.body.first * kElementBytes + group * kVectorBytes;
      Value sums[kDepth * kLanes];
      SENNIT_UNROLL
      for (Value& sum : sums) sum = seed;

      uint32_t next = 0;
      SENNIT_NO_UNROLL
      for (; next + 2 <= job.input_count; next += 2) take<Memory, kAligned, 2>(job, next, at, batch, sums);
      if (next < job.input_count) take<Memory, kAligned, 1>(job, next, at, batch, sums);
      finish<kDepth * kLanes>(sums, job.divisor);

      SENNIT_UNROLL
      for (int v = 0; v < kDepth; ++v) {
        if (!Vectors::has(batch, v)) break;
        Vector result{};
        SENNIT_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) set_lane(result, lane, Lanes::narrow(sums[v * kLanes + lane]));
        store_vector<Memory, kAligned>(job.output + at + v * kThreads * kVectorBytes, result);
        if (job.echo != 0) store_vector<Memory, kAligned>(job.echo + at + v * kThreads * kVectorBytes, result);
      }
    }
  }

  template <class Memory, bool kAligned, int kInputs, int kDepth>
  SENNIT_INLINE void take(const Arguments& job, uint32_t first, uint64_t at, const Batch<kDepth, kThreads>& batch,
                          Value* sums) {
    using Load = Fetch<Memory, kAligned>;
    Address from[kInputs];
    SENNIT_UNROLL
    for (int i = 0; i < kInputs; ++i) from[i] = input<Memory>(job, first + i) + at;
    Load loads[kInputs * kDepth];
    SENNIT_UNROLL
    for (int i = 0; i < kInputs * kDepth; ++i) {
      loads[i] = Load::start(from[i / kDepth] + uint64_t{batch.offsets[i % kDepth]} * kVectorBytes);
    }
    SENNIT_UNROLL
    for (int i = 0; i < kInputs * kDepth; ++i) {
      const Vector vector = Load::get(loads[i]);
      Value* row = sums + i % kDepth * kLanes;
      SENNIT_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) row[lane] = add(row[lane], lane_of<Code>(vector, lane));
    }
  }
};

// Writes part of the table of a reduction with many inputs. Unlike a copy from the host, a launch takes its parameters
// along at once, and so needs no pinned buffer that must outlive the call.
struct FillTable {
  static constexpr uint32_t kEntries = 500;  // fit the 4 KiB of parameters, and one block

  struct Arguments {
    Address table;
    uint32_t count;
    Address entries[kEntries];
  };

  template <class Memory>
  SENNIT_INLINE void run(const Arguments& job, Thread thread) {
    if (thread.index < job.count) Memory::store(job.table + thread.index * sizeof(Address), job.entries[thread.index]);
  }
};

}  // namespace sennit::cuda
