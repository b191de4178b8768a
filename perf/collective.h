#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "kernels/types.h"

namespace sennit::perf {

enum class Collective : uint8_t {
  kAllReduce,
  kReduce,
  kBroadcast,
  kAllGather,
  kGather,
  kReduceScatter,
  kScatter,
  kAllToAll,
  kAllToAllV,
  kSendReceive,
  kHypercube,
};

// The first five values equal ReduceOp's. kMulSum is a sum for which odd ranks first double their input.
enum class Op : uint8_t { kSum, kProd, kMax, kMin, kAvg, kMulSum };
inline constexpr int kOps = 6;

constexpr int mulsum_factor(int rank) { return 1 + rank % 2; }

struct CollectiveTraits {
  std::string_view name;
  bool whole_input = false;   // the input holds a share for every rank
  bool whole_output = false;  // the output does
  bool reduces = false;
  bool rooted = false;
  bool checked_in_place = true;
};

const CollectiveTraits& traits(Collective collective);
Collective collective_named(std::string_view name);

// The names that the flags and the report use.
std::string_view type_name(DataType type);
std::string_view op_name(Op op);
std::string_view op_column(Collective collective, Op op);

class Traffic;

// One rank's part in one operation.
struct Call {
  Collective collective = Collective::kAllReduce;
  DataType type = DataType::kFloat32;
  Op op = Op::kSum;
  int root = -1;
  int rank = 0;
  int ranks = 1;
  uint64_t count = 0;  // the report's count column: one share, where the collective has shares
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  const Traffic* traffic = nullptr;  // for kAllToAllV

  uint64_t bytes() const { return count * size_of(type); }
};

// The count that a swept size gives.
uint64_t count_for(Collective collective, uint64_t size, DataType type, int ranks);

// The report's size column, which is also the room that the larger of the call's buffers takes.
uint64_t footprint(const Call& call);

// Points the call into `buffer`, the smaller side being this rank's part of the larger.
void place_within(Call& call, std::byte* buffer);

struct Bandwidth {
  double algorithm = 0;  // GB/s
  double bus = 0;
};

Bandwidth bandwidth(const Call& call, uint64_t bytes, double seconds);

}  // namespace sennit::perf
