#pragma once

#include "kernels/cuda/convert.h"
#include "kernels/cuda/copy.h"
#include "kernels/cuda/reduce.h"

// Every kernel. SENNIT_CUDA_KERNELS(F) calls F(symbol, class) for each. Sums and products of integers do not depend on
// the sign, nor bitwise reductions on the type, so these share kernels.
// clang-format off
#define SENNIT_REDUCE(F, op, type) F(sennit_##op##_##type, Reduce<DataType::k##type, ReduceOp::k##op>)
#define SENNIT_SIGNED(F, type) \
  SENNIT_REDUCE(F, Max, type) SENNIT_REDUCE(F, Min, type) SENNIT_REDUCE(F, Avg, type)
#define SENNIT_ARITHMETIC(F, type) \
  SENNIT_REDUCE(F, Sum, type) SENNIT_REDUCE(F, Prod, type) SENNIT_SIGNED(F, type)
#define SENNIT_CONVERT(F, from, to) F(sennit_##from##_to_##to, Convert<DataType::k##from, DataType::k##to>)
#define SENNIT_FLOAT(F, type)                                                                          \
  SENNIT_ARITHMETIC(F, type)                                                                           \
  SENNIT_CONVERT(F, type, Float16) SENNIT_CONVERT(F, type, Float32) SENNIT_CONVERT(F, type, Float64)   \
  SENNIT_CONVERT(F, type, Bfloat16) SENNIT_CONVERT(F, type, Float8E4M3) SENNIT_CONVERT(F, type, Float8E5M2)

#define SENNIT_CUDA_KERNELS(F)                                                                         \
  F(sennit_CopyMany, CopyMany) F(sennit_FillTable, FillTable)                                          \
  SENNIT_SIGNED(F, Int8) SENNIT_SIGNED(F, Int32) SENNIT_SIGNED(F, Int64)                               \
  SENNIT_ARITHMETIC(F, Uint8) SENNIT_ARITHMETIC(F, Uint32) SENNIT_ARITHMETIC(F, Uint64)                \
  SENNIT_REDUCE(F, And, Uint8) SENNIT_REDUCE(F, Or, Uint8) SENNIT_REDUCE(F, Xor, Uint8)                \
  SENNIT_FLOAT(F, Float16) SENNIT_FLOAT(F, Float32) SENNIT_FLOAT(F, Float64)                           \
  SENNIT_FLOAT(F, Bfloat16) SENNIT_FLOAT(F, Float8E4M3) SENNIT_FLOAT(F, Float8E5M2)
// clang-format on
