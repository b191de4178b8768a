#include "tests/contract/rig/reference.h"

#include <algorithm>
#include <cmath>

namespace contract {
namespace {

constexpr size_t kPeriodElements = 1031;

struct Format {
  size_t bytes;
  int fraction_bits;  // 0 for integers
  bool is_signed;
};

Format format_of(Type type) {
  constexpr std::array<Format, kTypes> kFormats = {{{1, 0, true},
                                                    {1, 0, false},
                                                    {4, 0, true},
                                                    {4, 0, false},
                                                    {8, 0, true},
                                                    {8, 0, false},
                                                    {2, 10, true},
                                                    {4, 23, true},
                                                    {8, 52, true},
                                                    {2, 7, true},
                                                    {1, 3, true},
                                                    {1, 2, true}}};
  return kFormats.at(type);
}

uint64_t sign_bit(const Format& format) { return uint64_t{1} << (8 * format.bytes - 1); }

// The value must be zero, or a normal number that the format holds exactly.
uint64_t encode(const Format& format, double value) {
  uint64_t sign = std::signbit(value) ? sign_bit(format) : 0;
  if (value == 0) return sign;
  int exponent_bits = static_cast<int>(8 * format.bytes) - 1 - format.fraction_bits;
  int exponent = std::ilogb(value);
  uint64_t biased = exponent + (1 << (exponent_bits - 1)) - 1;
  double fraction = std::ldexp(std::abs(value), -exponent) - 1;
  return sign | biased << format.fraction_bits | static_cast<uint64_t>(std::ldexp(fraction, format.fraction_bits));
}

double float_input(const Format& format, Op op, int members, int member, size_t index) {
  uint64_t random = mix(member, index);
  if (op == kProd) {
    double magnitude = member < 3 ? std::ldexp(1, static_cast<int>(random % 3) - 1) : 1;
    return (member == 0 ? 1.5 : 1) * ((random & 256) != 0 ? -magnitude : magnitude);
  }
  uint64_t limit = (uint64_t{2} << std::min(format.fraction_bits, 40)) / members;
  return static_cast<double>(random % (2 * limit + 1)) - static_cast<double>(limit);
}

// Signed integers are compared after flipping their sign bit, and wrap just as unsigned ones do.
uint64_t combine_integers(const Format& format, Op op, uint64_t left, uint64_t right) {
  if (op == kSum) return left + right;
  if (op == kProd) return left * right;
  auto key = [&](uint64_t bits) {
    return (format.is_signed ? bits ^ sign_bit(format) : bits) << (64 - 8 * format.bytes);
  };
  return (key(left) < key(right)) == (op == kMin) ? left : right;
}

double combine_floats(Op op, double left, double right) {
  if (op == kSum) return left + right;
  if (op == kProd) return left * right;
  return op == kMin ? std::min(left, right) : std::max(left, right);
}

// The bits of one element, reduced over the members from `first` up to but not including `end`.
uint64_t reduce(const Format& format, Op op, int members, int first, int end, size_t index) {
  if (format.fraction_bits == 0) {
    uint64_t bits = mix(first, index);
    for (int member = first + 1; member < end; ++member) bits = combine_integers(format, op, bits, mix(member, index));
    return bits;
  }
  double value = float_input(format, op, members, first, index);
  for (int member = first + 1; member < end; ++member) {
    value = combine_floats(op, value, float_input(format, op, members, member, index));
  }
  return encode(format, value);
}

template <class BitsAt>
Pattern pattern_of(size_t element_bytes, const BitsAt& bits_at) {
  std::vector<std::byte> period(kPeriodElements * element_bytes);
  for (size_t index = 0; index < kPeriodElements; ++index) {
    uint64_t bits = bits_at(index);
    std::memcpy(&period[index * element_bytes], &bits, element_bytes);
  }
  return Pattern(std::move(period));
}

Pattern reduced_pattern(Type type, Op op, int members, int first, int end) {
  Format format = format_of(type);
  return pattern_of(format.bytes, [&](size_t index) { return reduce(format, op, members, first, end, index); });
}

}  // namespace

size_t size_of(Type type) { return format_of(type).bytes; }
bool is_float(Type type) { return format_of(type).fraction_bits != 0; }

Reference::Reference(Type element_type, Op reduction, int members, int member)
    : type(element_type),
      op(reduction),
      input(reduced_pattern(type, op, members, member, member + 1)),
      result(reduced_pattern(type, op, members, 0, members)),
      name("type " + std::to_string(type) + " with reduction " + std::to_string(op)) {}

Pattern awkward_values(Type type, uint64_t seed) {
  Format format = format_of(type);
  uint64_t all_ones = sign_bit(format) - 1;
  uint64_t infinity = all_ones >> format.fraction_bits << format.fraction_bits;
  std::array<uint64_t, 7> magnitudes = {all_ones, infinity + 1, infinity, infinity - 1, 0, 0, 1};
  return pattern_of(format.bytes, [&](size_t index) {
    uint64_t random = mix(seed, index);
    uint64_t choice = mix(random, 1) % (3 * magnitudes.size());
    return choice < magnitudes.size() ? (random & sign_bit(format)) | magnitudes.at(choice) : random;
  });
}

}  // namespace contract
