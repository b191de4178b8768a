#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "collectives/shape.h"

namespace sennit {

namespace device {
struct Access;
}

struct Call {
  Shape shape;  // `in_place` is worked out from the pointers
  const void* input = nullptr;
  void* output = nullptr;
  int priority = 0;                              // higher goes first; may differ between ranks
  uint32_t tag = 0;                              // pairs a send with a receive
  alignas(8) std::array<std::byte, 8> factor{};  // if the shape is premultiplied: one element of its type
  std::shared_ptr<const device::Access> device;  // if the shape is on a device
};

constexpr bool is_point_to_point(Collective collective) {
  return collective == Collective::kSend || collective == Collective::kReceive;
}

// The bytes of a call's buffers on one rank.
struct Extents {
  uint64_t input = 0;
  uint64_t output = 0;
  int64_t output_shift = 0;  // in place, the output's address less the input's
};

// Throws if the shape makes no sense for a group of this size.
Extents extents_of(const Shape& shape, int rank, int size);

// Whether the call is in place. Throws for a missing buffer, or any other overlap.
bool check_buffers(const Call& call, const Extents& extents);

// Compares all but `in_place`.
inline bool same_call(const Shape& a, const Shape& b) {
  return a.collective == b.collective && a.count == b.count && a.type == b.type && a.op == b.op && a.root == b.root &&
         a.premultiplied == b.premultiplied && a.on_device == b.on_device && a.shares == b.shares &&
         a.sum_bytes == b.sum_bytes && a.exchanges == b.exchanges;
}

}  // namespace sennit
