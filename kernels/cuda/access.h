#pragma once

#include <cstdint>

#include "kernels/element.h"

// How a kernel's threads reach memory. This and the kernels' headers compile both as device code and for the CPU,
// where the tests run them. A `Memory` has load<T>(address) and store(address, value), for naturally aligned addresses.
//
// Every index into a local array must be a constant once the loops are unrolled, or the array would leave the
// registers and the build would fail.
#ifdef __CUDA_ARCH__
#define SENNIT_UNROLL _Pragma("unroll")
#define SENNIT_NO_UNROLL _Pragma("unroll 1")
#else
#define SENNIT_UNROLL
#define SENNIT_NO_UNROLL
#endif

namespace sennit::cuda {

using Address = uint64_t;

// With 128 bytes in flight for each, one block asks for about as much as a multiprocessor can take.
inline constexpr uint32_t kThreads = 512;
inline constexpr uint32_t kVectorBytes = 16;

struct Thread {
  uint32_t blocks;
  uint32_t block;
  uint32_t index;  // in its block
};

struct Vector {
  uint32_t words[4];
};

template <class Code>
SENNIT_INLINE Code lane_of(const Vector& vector, int lane) {
  constexpr int kSize = sizeof(Code);
  if constexpr (kSize == 8) {
    return vector.words[2 * lane] | uint64_t{vector.words[2 * lane + 1]} << 32;
  } else {
    return static_cast<Code>(vector.words[lane * kSize / 4] >> (lane * kSize % 4 * 8));
  }
}

// The lane must be zero before.
template <class Code>
SENNIT_INLINE void set_lane(Vector& vector, int lane, Code code) {
  constexpr int kSize = sizeof(Code);
  if constexpr (kSize == 8) {
    vector.words[2 * lane] = static_cast<uint32_t>(code);
    vector.words[2 * lane + 1] = static_cast<uint32_t>(code >> 32);
  } else {
    vector.words[lane * kSize / 4] |= uint32_t{code} << (lane * kSize % 4 * 8);
  }
}

// The middle of a range, which moves in whole vectors. A group is as many elements as fill a vector, of the narrower
// type if there are two. The few elements on either side are the edges, and move byte by byte.
struct Body {
  uint64_t groups;
  uint32_t first;  // element
  bool aligned;    // whether every buffer's vectors are
};

// How many elements come before the first that starts a vector. 0 if none ever does.
SENNIT_INLINE uint32_t lead_of(Address buffer, uint32_t element_bytes) {
  return buffer % element_bytes == 0 ? static_cast<uint32_t>(0 - buffer) % kVectorBytes / element_bytes : 0;
}

// A misaligned vector is read as the two aligned ones around it. A spare group on either side keeps those in range.
SENNIT_INLINE Body body_of(uint64_t count, uint32_t group, uint32_t lead, bool aligned) {
  const uint32_t spare = aligned ? 0 : group;
  if (count < lead + 2 * spare + group) return {0, 0, aligned};
  return {(count - lead - 2 * spare) / group, lead + spare, aligned};
}

// The index of the edges' nth element, or one past the range. The edges have fewer than 64 elements in all.
SENNIT_INLINE uint64_t edge_element(const Body& body, uint32_t group, uint32_t nth) {
  return nth < body.first ? nth : nth + body.groups * group;
}

template <class Memory, int kBytes>
SENNIT_INLINE uint64_t load_element(Address from) {
  uint64_t code = 0;
  SENNIT_UNROLL
  for (int i = 0; i < kBytes; ++i) code |= uint64_t{Memory::template load<uint8_t>(from + i)} << (8 * i);
  return code;
}

template <class Memory, int kBytes>
SENNIT_INLINE void store_element(Address to, uint64_t code) {
  SENNIT_UNROLL
  for (int i = 0; i < kBytes; ++i) Memory::store(to + i, static_cast<uint8_t>(code >> (8 * i)));
}

// The four bytes that start `bytes` into `low`. A GPU has one instruction for it.
SENNIT_INLINE uint32_t funnel(uint32_t low, uint32_t high, uint32_t bytes) {
  return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> (bytes % 4 * 8));
}

// A vector on its way from memory. A thread waits only in get(), so it starts all its loads first.
template <class Memory, bool kAligned>
struct Fetch {
  Vector low;
  Vector high;
  uint32_t shift;

  SENNIT_INLINE Fetch start(Address from) {
    Fetch fetch{};
    fetch.shift = kAligned ? 0 : static_cast<uint32_t>(from) % kVectorBytes;
    fetch.low = Memory::template load<Vector>(from - fetch.shift);
    if (fetch.shift != 0) fetch.high = Memory::template load<Vector>(from - fetch.shift + kVectorBytes);
    return fetch;
  }

  SENNIT_INLINE Vector get(const Fetch& fetch) {
    if constexpr (kAligned) {
      return fetch.low;
    } else {
      const Vector low = fetch.low;
      const Vector high = fetch.high;
      uint32_t words[8] = {low.words[0],  low.words[1],  low.words[2],  low.words[3],
                           high.words[0], high.words[1], high.words[2], high.words[3]};
      SENNIT_UNROLL
      for (int i = 0; i < 6; ++i) words[i] = choose((fetch.shift & 8) != 0, words[i + 2], words[i]);
      SENNIT_UNROLL
      for (int i = 0; i < 5; ++i) words[i] = choose((fetch.shift & 4) != 0, words[i + 1], words[i]);
      Vector vector;
      SENNIT_UNROLL
      for (int i = 0; i < 4; ++i) vector.words[i] = funnel(words[i], words[i + 1], fetch.shift);
      return vector;
    }
  }

 private:
  // By value: a choice between two places would be a variable index.
  SENNIT_INLINE uint32_t choose(bool condition, uint32_t yes, uint32_t no) { return condition ? yes : no; }
};

// A misaligned vector goes out as the aligned words within it, and the bytes around them.
template <class Memory, bool kAligned>
SENNIT_INLINE void store_vector(Address to, const Vector& vector) {
  if (kAligned || to % kVectorBytes == 0) return Memory::store(to, vector);
  const uint32_t before = static_cast<uint32_t>(0 - to) % 4;
  const uint32_t after = 4 - before;
  if ((before & 1) != 0) Memory::store(to, static_cast<uint8_t>(vector.words[0]));
  if ((before & 2) != 0) Memory::store(to + before - 2, static_cast<uint16_t>(vector.words[0] >> (before % 2 * 8)));
  SENNIT_UNROLL
  for (int i = 0; i < 3; ++i) Memory::store(to + before + 4 * i, funnel(vector.words[i], vector.words[i + 1], before));
  if (after == 4) Memory::store(to + 12, vector.words[3]);
  if ((after & 2) != 0) Memory::store(to + before + 12, static_cast<uint16_t>(vector.words[3] >> (before * 8)));
  if ((after & 1) != 0) Memory::store(to + 15, static_cast<uint8_t>(vector.words[3] >> 24));
}

// The groups that a thread has in flight at once: kDepth of them, kApart from each other. Where the range ends among
// them the thread loads its first group again, which needs no branch, and stores nothing.
template <int kDepth, uint32_t kApart>
struct Batch {
  uint32_t offsets[kDepth];  // in groups, from the first

  SENNIT_INLINE Batch within(uint64_t groups_left) {
    Batch batch;
    SENNIT_UNROLL
    for (int i = 0; i < kDepth; ++i) batch.offsets[i] = i * kApart < groups_left ? i * kApart : 0;
    return batch;
  }

  SENNIT_INLINE bool has(const Batch& batch, int i) { return i == 0 || batch.offsets[i] != 0; }
};

}  // namespace sennit::cuda
