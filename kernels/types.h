#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace sennit {

// The values equal NCCL's and the C API's.
enum class DataType : uint8_t {
  kInt8,
  kUint8,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat16,
  kFloat32,
  kFloat64,
  kBfloat16,
  kFloat8E4M3,
  kFloat8E5M2,
};
inline constexpr int kDataTypes = 12;

enum class ReduceOp : uint8_t { kSum, kProd, kMax, kMin, kAvg, kAnd, kOr, kXor };
// The first five are NCCL's, and apply to every type. The bitwise ones are for integers.
inline constexpr int kReduceOps = 5;
inline constexpr int kReduceOpsWithBitwise = 8;

constexpr bool is_bitwise(ReduceOp op) { return op > ReduceOp::kAvg; }

inline constexpr std::array<uint8_t, kDataTypes> kElementSizes = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
constexpr size_t size_of(DataType type) { return kElementSizes[static_cast<size_t>(type)]; }

constexpr bool is_float(DataType type) { return type >= DataType::kFloat16; }

constexpr std::string_view name_of(DataType type) {
  constexpr std::array<std::string_view, kDataTypes> kNames = {"int8",    "uint8",    "int32",   "uint32",
                                                               "int64",   "uint64",   "float16", "float32",
                                                               "float64", "bfloat16", "f8e4m3",  "f8e5m2"};
  return kNames[static_cast<size_t>(type)];
}

constexpr std::string_view name_of(ReduceOp op) {
  constexpr std::array<std::string_view, kReduceOpsWithBitwise> kNames = {"sum", "prod", "max", "min",
                                                                          "avg", "and",  "or",  "xor"};
  return kNames[static_cast<size_t>(op)];
}

}  // namespace sennit
