#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/element.h"

// Vectors in memory. An `Isa` describes an instruction set:
//   kBytes                   the width of a vector
//   stream(to, vector)       a store to an aligned address that bypasses the cache
//   fence()                  orders such stores before all later ones
//   kConvertsHalf            whether it has widen_half(raw, low, high) and narrow_half(low, high)
// Declare it in an unnamed namespace. All code made from it is then private to its file, and cannot be run by a
// processor that lacks the instructions. For the same reason that code calls no inline function of the standard
// library.
namespace sennit::kernels {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

template <class Lane, size_t kBytes>
struct VectorOf {
  typedef Lane Type __attribute__((vector_size(kBytes)));  // NOLINT(modernize-use-using): GCC needs the typedef
};

template <class Isa, class Lane>
using Vector = typename VectorOf<Lane, Isa::kBytes>::Type;

// Elements of any type, as they lie in memory.
template <class Isa>
using Raw = Vector<Isa, uint64_t>;

template <class Value>
SENNIT_INLINE Value load(const std::byte* from) {
  Value value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class Value>
SENNIT_INLINE void store(std::byte* to, Value value) {
  std::memcpy(to, &value, sizeof value);
}

// A piece is the low kSize bytes of a vector, where kSize is a power of two. Unlike a masked access, it takes part in
// store forwarding, and never spills into a cache line that another core may be writing.
template <class Isa, size_t kSize>
SENNIT_INLINE Raw<Isa> load_piece(const std::byte* from) {
  if constexpr (kSize == Isa::kBytes) {
    return load<Raw<Isa>>(from);
  } else if constexpr (kSize <= 8) {
    return Raw<Isa>{load<Unsigned<kSize>>(from)};
  } else if constexpr (kSize == 16) {
    return Raw<Isa>{load<uint64_t>(from), load<uint64_t>(from + 8)};
  } else {
    return Raw<Isa>{load<uint64_t>(from), load<uint64_t>(from + 8), load<uint64_t>(from + 16),
                    load<uint64_t>(from + 24)};
  }
}

template <class Isa, size_t kSize>
SENNIT_INLINE void store_piece(std::byte* to, Raw<Isa> piece) {
  if constexpr (kSize <= 8) {
    store(to, static_cast<Unsigned<kSize>>(piece[0]));
  } else {
    std::memcpy(to, &piece, kSize);
  }
}

}  // namespace sennit::kernels
