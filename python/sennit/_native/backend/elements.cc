#include "elements.h"

#include <cstring>

#include "job.h"

namespace sennit::pytorch {
namespace {

using Reduction = c10d::ReduceOp::RedOpType;

std::optional<sennit_type> engine_type(at::ScalarType dtype) {
  switch (dtype) {
    case at::kChar: return SENNIT_INT8;
    case at::kBool:
    case at::kByte: return SENNIT_UINT8;
    case at::kInt: return SENNIT_INT32;
    case at::kUInt32: return SENNIT_UINT32;
    case at::kLong: return SENNIT_INT64;
    case at::kUInt64: return SENNIT_UINT64;
    case at::kHalf: return SENNIT_FLOAT16;
    case at::kFloat: return SENNIT_FLOAT32;
    case at::kDouble: return SENNIT_FLOAT64;
    case at::kBFloat16: return SENNIT_BFLOAT16;
    case at::kFloat8_e4m3fn: return SENNIT_FLOAT8_E4M3;
    case at::kFloat8_e5m2: return SENNIT_FLOAT8_E5M2;
    default: return std::nullopt;
  }
}

at::ScalarType carrier_for(at::ScalarType dtype) {
  if (dtype == at::kShort || dtype == at::kUInt16) return at::kInt;
  return dtype == at::kFloat8_e4m3fnuz || dtype == at::kFloat8_e5m2fnuz ? at::kFloat : dtype;
}

// Empty if there is none for the dtype.
std::optional<sennit_op> engine_op(at::ScalarType dtype, Reduction reduction) {
  bool boolean = dtype == at::kBool;
  bool complex = at::isComplexType(dtype);
  bool integer = !complex && !at::isFloatingType(dtype);
  auto when = [](bool possible, sennit_op op) { return possible ? std::optional(op) : std::nullopt; };
  switch (reduction) {
    case Reduction::SUM: return boolean ? SENNIT_MAX : SENNIT_SUM;
    case Reduction::AVG: return when(!boolean, SENNIT_AVG);
    case Reduction::PRODUCT: return when(!complex, SENNIT_PROD);
    case Reduction::MIN: return when(!complex, SENNIT_MIN);
    case Reduction::MAX: return when(!complex, SENNIT_MAX);
    case Reduction::BAND: return when(integer, SENNIT_BAND);
    case Reduction::BOR: return when(integer, SENNIT_BOR);
    case Reduction::BXOR: return when(integer, SENNIT_BXOR);
    case Reduction::PREMUL_SUM: return when(!integer, SENNIT_SUM);
    default: return std::nullopt;
  }
}

const char* name_of(Reduction reduction) {
  constexpr std::array kNames = {"SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR", "PREMUL_SUM"};
  return reduction < kNames.size() ? kNames[reduction] : "UNUSED";
}

std::array<std::byte, 8> factor_of(const c10d::ReduceOp& reduction, at::ScalarType dtype, const char* call) {
  const auto* given = dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(reduction.supplement_.get());
  TORCH_CHECK_VALUE(given != nullptr, call, ": PREMUL_SUM has no factor; use ReduceOp.PREMUL_SUM(factor)");
  Unobserved unobserved;
  double value = given->tensor_factor.defined() ? given->tensor_factor.item<double>() : given->double_factor;
  at::Tensor element = at::scalar_tensor(value, at::kDouble).to(dtype);
  std::array<std::byte, 8> factor{};
  std::memcpy(factor.data(), element.const_data_ptr(), element.nbytes());
  return factor;
}

}  // namespace

Elements Elements::to_reduce(at::ScalarType dtype, const c10d::ReduceOp& reduction, const char* call) {
  at::ScalarType carrier = carrier_for(dtype);
  at::ScalarType lane = c10::toRealValueType(carrier);
  std::optional<sennit_type> type = engine_type(lane);
  std::optional<sennit_op> op = engine_op(dtype, reduction.op_);
  TORCH_CHECK_VALUE(type && op, call, ": there is no ReduceOp.", name_of(reduction.op_), " for tensors of type ", dtype,
                    "; convert them first");
  Elements elements{.carrier = carrier, .type = *type, .lanes = lane == carrier ? 1U : 2U, .op = *op};
  if (reduction.op_ == Reduction::PREMUL_SUM) elements.factor = factor_of(reduction, lane, call);
  return elements;
}

Elements Elements::to_move(at::ScalarType dtype) {
  if (std::optional<sennit_type> type = engine_type(dtype)) return {.carrier = dtype, .type = *type};
  return {.carrier = dtype, .lanes = c10::elementSize(dtype)};
}

}  // namespace sennit::pytorch
