#include "perf/pattern.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace sennit::perf {
namespace {

struct FloatFormat {
  int exponent_bits;
  int fraction_bits;
};

FloatFormat format_of(DataType type) {
  switch (type) {
    case DataType::kFloat16: return {5, 10};
    case DataType::kBfloat16: return {8, 7};
    case DataType::kFloat8E4M3: return {4, 3};
    case DataType::kFloat8E5M2: return {5, 2};
    case DataType::kFloat32: return {8, 23};
    default: return {11, 52};
  }
}

uint64_t encode_small_float(FloatFormat format, double value) {
  if (value == 0) return 0;
  int least_exponent = 2 - (1 << (format.exponent_bits - 1));
  int exponent = std::max(std::ilogb(value), least_exponent);
  auto significand =
      static_cast<uint64_t>(std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent)));
  // The significand's leading one, and any carry out of it, add to the exponent field.
  uint64_t magnitude = (static_cast<uint64_t>(exponent - least_exponent) << format.fraction_bits) + significand;
  return magnitude | (value < 0 ? uint64_t{1} << (format.exponent_bits + format.fraction_bits) : 0);
}

// The finaliser of SplitMix64.
uint64_t mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

double sign_from(uint64_t bits) { return bits >> 63 != 0 ? -1 : 1; }

// Maps an integer's bits to a number that orders as the integer does.
uint64_t order_of(DataType type, uint64_t bits) {
  bool is_signed = type == DataType::kInt8 || type == DataType::kInt32 || type == DataType::kInt64;
  return (bits << (64 - 8 * size_of(type))) ^ (is_signed ? uint64_t{1} << 63 : 0);
}

uint64_t exact_limit(DataType type) {
  if (is_float(type)) return uint64_t{2} << std::min(format_of(type).fraction_bits, 50);
  return (uint64_t{1} << std::min<size_t>(8 * size_of(type) - 1, 40)) - 1;
}

}  // namespace

uint64_t encode(DataType type, double value) {
  if (!is_float(type)) return static_cast<uint64_t>(static_cast<int64_t>(value));
  if (type == DataType::kFloat64) return std::bit_cast<uint64_t>(value);
  if (type == DataType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  return encode_small_float(format_of(type), value);
}

Pattern::Pattern(const Call& call, uint64_t seed, double error)
    : type_(call.type),
      op_(traits(call.collective).reduces ? call.op : Op::kSum),
      reduces_(traits(call.collective).reduces),
      ranks_(call.ranks),
      seed_(mix(seed)),
      error_(error),
      exact_limit_(exact_limit(call.type)) {}

uint64_t Pattern::random(int rank, uint64_t index) const {
  return mix(seed_ + (static_cast<uint64_t>(rank) * kPeriod + index % kPeriod) * 0x9e3779b97f4a7c15);
}

// The rank's place in an order that rotates from element to element. Where only a few ranks fit into an exact result,
// the first few in this order contribute.
int Pattern::turn(int rank, uint64_t index) const {
  return static_cast<int>((random(ranks_, index) / 2 + rank) % ranks_);
}

bool Pattern::any_bits_do() const { return !reduces_ || (!is_float(type_) && op_ != Op::kAvg); }

double Pattern::summand(int rank, uint64_t index) const {
  uint64_t bits = random(rank, index);
  // So few terms, of so similar a size, that the error allowed cannot hide the loss of one.
  if (is_rounded()) {
    constexpr int kMostTerms = 8;
    constexpr uint64_t kOne = uint64_t{1} << 23;
    return turn(rank, index) < kMostTerms ? sign_from(bits) * static_cast<double>(kOne + bits % kOne) / kOne : 0;
  }
  // NCCL averages floats by scaling each input with a rounded 1/n. Two powers of two of one sign stay within tolerance.
  if (op_ == Op::kAvg && is_float(type_) && !std::has_single_bit(static_cast<unsigned>(ranks_))) {
    return turn(rank, index) < 2 ? sign_from(random(ranks_, index)) * (1 << bits % 3) : 0;
  }
  uint64_t budget = op_ == Op::kMulSum ? exact_limit_ / 2 : exact_limit_;
  uint64_t contributors = std::min<uint64_t>(ranks_, budget);
  if (contributors < static_cast<uint64_t>(ranks_) && turn(rank, index) >= static_cast<int>(contributors)) return 0;
  auto magnitude = static_cast<double>(1 + bits % (budget / contributors));
  return is_float(type_) ? sign_from(bits) * magnitude : magnitude;
}

double Pattern::factor(int rank, uint64_t index) const {
  uint64_t bits = random(rank, index);
  int place = turn(rank, index);
  if (place == 0) return sign_from(bits) * static_cast<double>(1 + bits % 7);
  return std::ldexp(sign_from(bits), place <= 4 ? static_cast<int>(bits % 3) - 1 : 0);
}

double Pattern::value(int rank, uint64_t index) const {
  if (op_ == Op::kProd) return factor(rank, index);
  if (op_ != Op::kMax && op_ != Op::kMin) return summand(rank, index);
  uint64_t bits = random(rank, index);
  return sign_from(bits) * static_cast<double>(1 + bits % exact_limit_);
}

uint64_t Pattern::input(int rank, uint64_t index) const {
  if (!any_bits_do()) return encode(type_, value(rank, index));
  return random(rank, index) | (op_ == Op::kProd ? 1 : 0);  // odd factors keep a wrapped product from reaching zero
}

double Pattern::reduced_value(uint64_t index) const {
  double result = value(0, index);
  for (int rank = 1; rank < ranks_; ++rank) {
    double next = value(rank, index);
    switch (op_) {
      case Op::kProd: result *= next; break;
      case Op::kMax: result = std::max(result, next); break;
      case Op::kMin: result = std::min(result, next); break;
      case Op::kMulSum: result += next * mulsum_factor(rank); break;
      default: result += next;
    }
  }
  return op_ == Op::kAvg ? result / ranks_ : result;
}

double Pattern::allowance(uint64_t index) const {
  double magnitudes = 0;
  for (int rank = 0; rank < ranks_; ++rank) {
    magnitudes += std::abs(value(rank, index)) * (op_ == Op::kMulSum ? mulsum_factor(rank) : 1);
  }
  return error_ * magnitudes / (op_ == Op::kAvg ? ranks_ : 1);
}

uint64_t Pattern::reduced_bits(uint64_t index) const {
  auto less = [this](uint64_t left, uint64_t right) { return order_of(type_, left) < order_of(type_, right); };
  uint64_t result = input(0, index);
  for (int rank = 1; rank < ranks_; ++rank) {
    uint64_t next = input(rank, index);
    switch (op_) {
      case Op::kProd: result *= next; break;
      case Op::kMax: result = std::max(result, next, less); break;
      case Op::kMin: result = std::min(result, next, less); break;
      case Op::kMulSum: result += next * mulsum_factor(rank); break;
      default: result += next;
    }
  }
  return result;
}

uint64_t Pattern::reduced(uint64_t index) const {
  return any_bits_do() ? reduced_bits(index) : encode(type_, reduced_value(index));
}

}  // namespace sennit::perf
