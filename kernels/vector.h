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

// A piece is the low `size` bytes of a vector, where `size` is a power of two. Unlike a masked access, it forwards
// from and to other accesses, and never spills into a cache line that another core may be writing.
template <class Isa>
SENNIT_INLINE Raw<Isa> load_piece(const std::byte* from, size_t size) {
  using Words = Raw<Isa>;
  if (size == Isa::kBytes) return load<Words>(from);
  if (size == 8) return Words{load<uint64_t>(from)};
  if (size == 4) return Words{load<uint32_t>(from)};
  if (size == 2) return Words{load<uint16_t>(from)};
  if (size == 1) return Words{load<uint8_t>(from)};
  if constexpr (Isa::kBytes > 32) {
    if (size == 32) {
      return Words{load<uint64_t>(from), load<uint64_t>(from + 8), load<uint64_t>(from + 16),
                   load<uint64_t>(from + 24)};
    }
  }
  return Words{load<uint64_t>(from), load<uint64_t>(from + 8)};
}

template <class Isa>
SENNIT_INLINE void store_piece(std::byte* to, size_t size, Raw<Isa> piece) {
  using Pair = VectorOf<uint64_t, 16>::Type;
  if (size == Isa::kBytes) return store(to, piece);
  if (size == 8) return store<uint64_t>(to, piece[0]);
  if (size == 4) return store(to, static_cast<uint32_t>(piece[0]));
  if (size == 2) return store(to, static_cast<uint16_t>(piece[0]));
  if (size == 1) return store(to, static_cast<uint8_t>(piece[0]));
  store(to, Pair{piece[0], piece[1]});
  if constexpr (Isa::kBytes > 32) {
    if (size == 32) store(to + 16, Pair{piece[2], piece[3]});
  }
}

}  // namespace sennit::kernels
