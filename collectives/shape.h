#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "kernels/types.h"

namespace sennit {

enum class Collective : uint8_t {
  kAllReduce,      // count in, count out
  kReduceScatter,  // all shares in, in rank order; this rank's share out
  kAllGather,      // this rank's share in; all shares out
  kBroadcast,      // count in at the root; count out everywhere
  kReduce,         // count in; count out at the root
  kGather,         // count in; count per rank out at the root
  kScatter,        // count per rank in at the root; count out
  kAllToAll,       // count per rank in and out, or as `exchanges` says
  kBarrier,
  kSend,  // count in, to `root`
  kReceive,
};

constexpr std::string_view name_of(Collective collective) {
  constexpr std::array<std::string_view, 11> kNames = {"all-reduce", "reduce-scatter", "all-gather", "broadcast",
                                                       "reduce",     "gather",         "scatter",    "all-to-all",
                                                       "barrier",    "send",           "receive"};
  return kNames[static_cast<size_t>(collective)];
}

constexpr bool reduces(Collective collective) {
  return collective == Collective::kAllReduce || collective == Collective::kReduceScatter ||
         collective == Collective::kReduce;
}

constexpr bool is_sum(ReduceOp op) { return op == ReduceOp::kSum || op == ReduceOp::kAvg; }

// What one rank trades with one peer in an uneven all-to-all, in elements.
struct Exchange {
  uint64_t send_offset = 0;
  uint64_t send_count = 0;
  uint64_t receive_offset = 0;
  uint64_t receive_count = 0;

  bool operator==(const Exchange&) const = default;
};

// A call without its pointers. Fields that a collective does not use keep their defaults.
struct Shape {
  // Equal on all ranks.
  Collective collective = Collective::kBarrier;
  DataType type = DataType::kUint8;
  ReduceOp op = ReduceOp::kSum;
  bool premultiplied = false;  // each rank scales its input by a factor of its own first
  bool on_device = false;      // the buffers are a GPU's
  int root = 0;
  uint64_t count = 0;            // elements; of one share for reduce-scatter and all-gather, unless `shares` is given
  std::vector<uint64_t> shares;  // uneven reduce-scatter and all-gather: elements per rank
  // If the call is one part or one half of a larger sum: the bytes of that, which decide whether it may be narrowed.
  uint64_t sum_bytes = 0;

  // This rank's own, so no shared decision may depend on them.
  std::vector<Exchange> exchanges;  // uneven all-to-all: one per rank. Whether it is empty is equal on all ranks
  bool in_place = false;            // the smaller buffer is this rank's part of the larger, or they are the same
};

}  // namespace sennit
