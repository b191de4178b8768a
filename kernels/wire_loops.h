#pragma once

#include "kernels/path.h"
#include "kernels/vector.h"

// The loops of wire.h for one instruction set. Positions are in elements.
namespace sennit::kernels {

template <class Isa>
class WireLoops {
 public:
  static bool narrow(const WireJob& job) {
    const auto* floats = static_cast<const std::byte*>(job.inputs[0]);
    std::byte* const halves = job.halves;
    const size_t count = job.count;
    const float factor = job.factor;
    typename Whole::Bits lost{};
    typename Single::Bits rest{};
    size_t at = 0;
    for (; count - at >= kLanes; at += kLanes) lost |= Whole::narrow(floats, factor, halves, at);
    for (; at < count; ++at) rest |= Single::narrow(floats, factor, halves, at);
    for (size_t lane = 0; lane < kLanes; ++lane) rest[0] |= lost[lane];
    return rest[0] == 0;
  }

  static void widen(const WireJob& job) { write_out<false>(job); }
  static void sum(const WireJob& job) { write_out<true>(job); }

 private:
  static constexpr size_t kLanes = Isa::kBytes / sizeof(float);

  template <size_t kCount>
  struct Lanes {
    using Real = typename VectorOf<float, kCount * sizeof(float)>::Type;
    using Bits = typename VectorOf<uint32_t, kCount * sizeof(uint32_t)>::Type;
    using Halves = typename VectorOf<uint16_t, kCount * sizeof(uint16_t)>::Type;

    SENNIT_INLINE Bits load_codes(const void* halves, size_t at) {
      return __builtin_convertvector(load<Halves>(static_cast<const std::byte*>(halves) + at * sizeof(uint16_t)), Bits);
    }

    SENNIT_INLINE Real load_floats(const void* floats, size_t at) {
      return load<Real>(static_cast<const std::byte*>(floats) + at * sizeof(float));
    }

    SENNIT_INLINE void store_codes(std::byte* halves, size_t at, Bits codes) {
      store(halves + at * sizeof(uint16_t), __builtin_convertvector(codes, Halves));
    }

    // Returns the bits that changed. Subnormals are slow to multiply, so a factor of 1 is left out.
    SENNIT_INLINE Bits narrow(const std::byte* floats, float factor, std::byte* halves, size_t at) {
      const Real given = load_floats(floats, at);
      const Bits codes = Bfloat16::narrow<Bits>(factor == 1 ? given : given * factor);
      store_codes(halves, at, codes);
      return as<Bits>(Bfloat16::widen<Real>(codes)) ^ as<Bits>(given);
    }

    SENNIT_INLINE Real operand(const WireJob& job, size_t input, size_t at) {
      const void* from = job.inputs[input];
      return Bfloat16::widen<Real>(input == job.how.wide_input ? Bfloat16::narrow<Bits>(load_floats(from, at))
                                                               : load_codes(from, at));
    }

    SENNIT_INLINE Bits sum(const WireJob& job, size_t at) {
      Real total = operand(job, 0, at);
      for (size_t input = 1; input < job.input_count; ++input) total += operand(job, input, at);
      if (job.how.divisor != 1) total /= static_cast<float>(job.how.divisor);
      return Bfloat16::narrow<Bits>(total);
    }

    template <bool kSums>
    SENNIT_INLINE void write(const WireJob& job, size_t at, [[maybe_unused]] bool streaming) {
      const Bits codes = kSums ? sum(job, at) : load_codes(job.inputs[0], at);
      if (kSums && job.halves != nullptr) store_codes(job.halves, at, codes);
      if (kSums && job.floats == nullptr) return;
      std::byte* to = job.floats + at * sizeof(float);
      const Real result = Bfloat16::widen<Real>(codes);
      if constexpr (kCount == kLanes) {
        if (streaming) return Isa::stream(to, as<Raw<Isa>>(result));
      }
      store(to, result);
    }
  };
  using Whole = Lanes<kLanes>;
  using Single = Lanes<1>;

  // The job comes by value, or each store could alias it. Vectors start where `floats` is aligned, if it ever is.
  template <bool kSums>
  static void write_out(const WireJob job) {
    const size_t gap = -reinterpret_cast<uintptr_t>(job.floats) % Isa::kBytes;
    const bool aligned = gap % sizeof(float) == 0;
    const bool streaming = aligned && job.how.store == Store::kStreaming;
    size_t at = 0;
    for (; aligned && at < gap / sizeof(float) && at < job.count; ++at) Single::template write<kSums>(job, at, false);
    for (; job.count - at >= kLanes; at += kLanes) Whole::template write<kSums>(job, at, streaming);
    for (; at < job.count; ++at) Single::template write<kSums>(job, at, false);
    if (streaming) Isa::fence();
  }
};

}  // namespace sennit::kernels
