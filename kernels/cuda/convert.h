#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/access.h"
#include "kernels/cuda/codec.h"

// The kernels that scale and convert. A group is one vector of the narrower type, and several of the wider.
namespace sennit::cuda {

struct ConvertArguments {
  uint64_t count;
  Body body;
  Address input;
  Address output;
  double factor;
};

template <DataType kFrom, DataType kTo>
struct Convert {
  using Arguments = ConvertArguments;

  using From = typename Codec<kFrom>::Code;
  using To = typename Codec<kTo>::Code;
  static constexpr int kGroup = kVectorBytes / std::min(sizeof(From), sizeof(To));
  static constexpr int kFromLanes = kVectorBytes / sizeof(From);
  static constexpr int kToLanes = kVectorBytes / sizeof(To);
  static constexpr int kLoads = kGroup / kFromLanes;
  // Up to 8 loads in flight, and code for up to 32 elements.
  static constexpr int kAlignedDepth = std::min(8 / kLoads, 32 / kGroup);
  static constexpr int kShiftedDepth = std::max(1, kAlignedDepth / 2);

  template <class Memory>
  SENNIT_INLINE void run(const Arguments& job, Thread thread) {
    const auto factor = static_cast<Real>(job.factor);
    const uint64_t element = edge_element(job.body, kGroup, thread.index);
    if (thread.block == 0 && element < job.count) {
      const auto code = static_cast<From>(load_element<Memory, sizeof(From)>(job.input + element * sizeof(From)));
      store_element<Memory, sizeof(To)>(job.output + element * sizeof(To), convert(code, factor));
    }
    if (job.body.aligned) {
      body<Memory, true, kAlignedDepth>(job, factor, thread);
    } else {
      body<Memory, false, kShiftedDepth>(job, factor, thread);
    }
  }

 private:
  using Real = std::common_type_t<typename Codec<kFrom>::Value, typename Codec<kTo>::Value>;

  SENNIT_INLINE To convert(From code, Real factor) {
    return Codec<kTo>::narrow(static_cast<typename Codec<kTo>::Value>(Codec<kFrom>::widen(code) * factor));
  }

  template <class Memory, bool kAligned, int kDepth>
  SENNIT_INLINE void body(const Arguments& job, Real factor, Thread thread) {
    using Groups = Batch<kDepth, kThreads>;
    using Load = Fetch<Memory, kAligned>;
    constexpr uint64_t kTile = kDepth * kThreads;
    SENNIT_NO_UNROLL
    for (uint64_t group = thread.block * kTile + thread.index; group < job.body.groups;
         group += thread.blocks * kTile) {
      const Groups batch = Groups::within(job.body.groups - group);
      const uint64_t element = job.body.first + group * kGroup;
      const Address from = job.input + element * sizeof(From);
      Load loads[kDepth * kLoads];
      SENNIT_UNROLL
      for (int i = 0; i < kDepth * kLoads; ++i) {
        loads[i] = Load::start(from + (uint64_t{batch.offsets[i / kLoads]} * kLoads + i % kLoads) * kVectorBytes);
      }
      SENNIT_UNROLL
      for (int g = 0; g < kDepth; ++g) {
        if (!Groups::has(batch, g)) break;
        emit<Memory, kAligned>(loads + g * kLoads, factor, job.output + (element + g * kThreads * kGroup) * sizeof(To));
      }
    }
  }

  template <class Memory, bool kAligned>
  SENNIT_INLINE void emit(const Fetch<Memory, kAligned>* loads, Real factor, Address to) {
    Vector vectors[kLoads];
    SENNIT_UNROLL
    for (int i = 0; i < kLoads; ++i) vectors[i] = Fetch<Memory, kAligned>::get(loads[i]);
    SENNIT_UNROLL
    for (int first = 0; first < kGroup; first += kToLanes) {
      Vector result{};
      SENNIT_UNROLL
      for (int i = first; i < first + kToLanes; ++i) {
        set_lane(result, i - first, convert(lane_of<From>(vectors[i / kFromLanes], i % kFromLanes), factor));
      }
      store_vector<Memory, kAligned>(to + first * sizeof(To), result);
    }
  }
};

}  // namespace sennit::cuda
