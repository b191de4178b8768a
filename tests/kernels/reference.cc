#include "tests/kernels/reference.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <vector>

namespace sennit::kernels::reference {
namespace {

uint64_t sign_bit(DataType type) { return uint64_t{1} << (8 * size_of(type) - 1); }

// A small float, as the ascending list of its finite values from zero up. A value's index is its code.
struct Ladder {
  Ladder(int fraction_bits, int bias, int finite_codes) {
    for (int code = 0; code <= finite_codes; ++code) {
      const int exponent = code >> fraction_bits;
      const double fraction = std::ldexp(code % (1 << fraction_bits), -fraction_bits);
      values.push_back(exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias));
    }
  }

  uint64_t beyond() const { return values.size() - 1; }

  uint64_t nearest(double magnitude) const {
    if (magnitude >= values.back()) return beyond();
    const uint64_t above = std::ranges::upper_bound(values, magnitude) - values.begin();
    const double middle = (values[above - 1] + values[above]) / 2;
    if (magnitude == middle) return above % 2 == 0 ? above : above - 1;
    return magnitude < middle ? above - 1 : above;
  }

  std::vector<double> values;  // the last is the one that would follow the largest
};

const Ladder& ladder_of(DataType type) {
  static const Ladder half(10, 15, 0x7c00);
  static const Ladder bfloat(7, 127, 0x7f80);
  static const Ladder e4m3(3, 7, 0x7f);
  static const Ladder e5m2(2, 15, 0x7c);
  switch (type) {
    case DataType::kFloat16: return half;
    case DataType::kBfloat16: return bfloat;
    case DataType::kFloat8E4M3: return e4m3;
    default: return e5m2;
  }
}

template <class Float>
Float apply(ReduceOp op, Float a, Float b) {
  if (op == ReduceOp::kSum || op == ReduceOp::kAvg) return a + b;
  if (op == ReduceOp::kProd) return a * b;
  if (std::isnan(a)) return b;
  if (std::isnan(b)) return a;
  const bool a_is_lower = a < b || (std::signbit(a) && !std::signbit(b));
  return a_is_lower == (op == ReduceOp::kMin) ? a : b;
}

template <class Float>
uint64_t reduce_floats(const Reduction& how, std::span<const uint64_t> elements) {
  auto result = static_cast<Float>(decode(how.type, elements[0]));
  for (const uint64_t next : elements.subspan(1)) {
    result = apply(how.op, result, static_cast<Float>(decode(how.type, next)));
  }
  if (how.op == ReduceOp::kAvg) result /= static_cast<Float>(how.divisor);
  return encode(how.type, result);
}

uint64_t reduce_integers(const Reduction& how, std::span<const uint64_t> elements) {
  const bool is_signed = name_of(how.type).starts_with("int");
  const uint64_t sign = is_signed ? sign_bit(how.type) : 0;
  const uint64_t mask = 2 * sign_bit(how.type) - 1;
  uint64_t result = elements[0];
  for (const uint64_t next : elements.subspan(1)) {
    switch (how.op) {
      case ReduceOp::kAnd: result &= next; break;
      case ReduceOp::kOr: result |= next; break;
      case ReduceOp::kXor: result ^= next; break;
      case ReduceOp::kProd: result = (result * next) & mask; break;
      case ReduceOp::kMax: result = std::max(result ^ sign, next ^ sign) ^ sign; break;
      case ReduceOp::kMin: result = std::min(result ^ sign, next ^ sign) ^ sign; break;
      default: result = (result + next) & mask;
    }
  }
  if (how.op != ReduceOp::kAvg) return result;
  return (result & sign) != 0 ? -((-result & mask) / how.divisor) & mask : result / how.divisor;
}

}  // namespace

double decode(DataType float_type, uint64_t element) {
  if (float_type == DataType::kFloat64) return std::bit_cast<double>(element);
  if (float_type == DataType::kFloat32) return std::bit_cast<float>(static_cast<uint32_t>(element));
  const Ladder& ladder = ladder_of(float_type);
  const uint64_t code = element & ~sign_bit(float_type);
  const double sign = code == element ? 1 : -1;
  if (code < ladder.beyond()) return sign * ladder.values[code];
  const bool infinite = code == ladder.beyond() && float_type != DataType::kFloat8E4M3;
  return infinite ? sign * std::numeric_limits<double>::infinity() : std::nan("");
}

uint64_t encode(DataType float_type, double value) {
  if (std::isnan(value)) return sign_bit(float_type) - 1;
  if (float_type == DataType::kFloat64) return std::bit_cast<uint64_t>(value);
  if (float_type == DataType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  const Ladder& ladder = ladder_of(float_type);
  uint64_t code = ladder.nearest(std::abs(value));
  if (size_of(float_type) == 1 && code == ladder.beyond()) --code;
  return std::signbit(value) ? code | sign_bit(float_type) : code;
}

uint64_t reduce(const Reduction& how, std::span<const uint64_t> elements) {
  if (!is_float(how.type)) return reduce_integers(how, elements);
  return how.type == DataType::kFloat64 ? reduce_floats<double>(how, elements) : reduce_floats<float>(how, elements);
}

}  // namespace sennit::kernels::reference
