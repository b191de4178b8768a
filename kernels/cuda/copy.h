#pragma once

#include <cstdint>

#include "kernels/cuda/access.h"

namespace sennit::cuda {

// The kernel of pack and unpack: many copies in one launch. Each is cut into tiles, which are dealt out to the grid's
// warps, so that small tensors are copied side by side and a large one is shared.
struct CopyMany {
  static constexpr uint32_t kCopies = 144;  // fit the 4 KiB of parameters
  static constexpr uint32_t kWarp = 32;
  static constexpr int kDepth = 8;
  static constexpr uint32_t kTileBytes = kWarp * kDepth * kVectorBytes;

  struct Arguments {
    Address from[kCopies];
    Address to[kCopies];
    uint64_t bytes[kCopies];
    uint32_t tiles_so_far[kCopies];  // in this copy and those before
    uint32_t count;                  // at least 1
  };

  template <class Memory>
  SENNIT_INLINE void run(const Arguments& job, Thread thread) {
    constexpr uint64_t kWarps = kThreads / kWarp;
    const uint32_t lane = thread.index % kWarp;
    SENNIT_NO_UNROLL
    for (uint64_t tile = thread.block * kWarps + thread.index / kWarp; tile < job.tiles_so_far[job.count - 1];
         tile += thread.blocks * kWarps) {
      const uint32_t copy = copy_of(job, static_cast<uint32_t>(tile));
      const Address from = job.from[copy];
      const Address to = job.to[copy];
      const uint64_t own_tile = tile - (copy == 0 ? 0 : job.tiles_so_far[copy - 1]);
      const Body body = body_of(job.bytes[copy], kVectorBytes, lead_of(to, 1), (from - to) % kVectorBytes == 0);
      if (own_tile == 0) edges<Memory>(from, to, job.bytes[copy], body, lane);

      const uint64_t group = own_tile * kWarp * kDepth + lane;
      if (group >= body.groups) continue;
      const uint64_t at = body.first + group * kVectorBytes;
      if (body.aligned) {
        move<Memory, true>(from + at, to + at, body.groups - group);
      } else {
        move<Memory, false>(from + at, to + at, body.groups - group);
      }
    }
  }

 private:
  SENNIT_INLINE uint32_t copy_of(const Arguments& job, uint32_t tile) {
    uint32_t low = 0;
    for (uint32_t high = job.count - 1; low < high;) {
      const uint32_t middle = (low + high) / 2;
      if (tile < job.tiles_so_far[middle]) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }

  template <class Memory>
  SENNIT_INLINE void edges(Address from, Address to, uint64_t bytes, const Body& body, uint32_t lane) {
    SENNIT_NO_UNROLL
    for (uint32_t nth = lane; edge_element(body, kVectorBytes, nth) < bytes; nth += kWarp) {
      const uint64_t at = edge_element(body, kVectorBytes, nth);
      Memory::store(to + at, Memory::template load<uint8_t>(from + at));
    }
  }

  // `to` is always aligned.
  template <class Memory, bool kAligned>
  SENNIT_INLINE void move(Address from, Address to, uint64_t groups_left) {
    using Vectors = Batch<kDepth, kWarp>;
    using Load = Fetch<Memory, kAligned>;
    const Vectors batch = Vectors::within(groups_left);
    Load loads[kDepth];
    SENNIT_UNROLL
    for (int v = 0; v < kDepth; ++v) loads[v] = Load::start(from + uint64_t{batch.offsets[v]} * kVectorBytes);
    SENNIT_UNROLL
    for (int v = 0; v < kDepth; ++v) {
      if (Vectors::has(batch, v)) Memory::store(to + v * kWarp * kVectorBytes, Load::get(loads[v]));
    }
  }
};

}  // namespace sennit::cuda
