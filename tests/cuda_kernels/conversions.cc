// convert(), beside a reference that shares no code with it.
#include <array>
#include <cmath>
#include <cstring>
#include <functional>

#include "base/text.h"
#include "tests/cuda_kernels/checks.h"
#include "tests/kernels/reference.h"

namespace sennit::cuda::test {
namespace {

using kernels::reference::decode;
using kernels::reference::encode;
using enum DataType;

constexpr std::array kFloats = {kFloat16, kFloat32, kFloat64, kBfloat16, kFloat8E4M3, kFloat8E5M2};

// Elements to convert, and what they must become.
struct Conversion {
  Conversion(DataType from_type, Bytes elements, double by, DataType to_type)
      : from(from_type), to(to_type), factor(by), input(std::move(elements)) {
    Elements results(input.size() / size_of(from));
    for (size_t i = 0; i < results.size(); ++i) {
      uint64_t element = 0;
      std::memcpy(&element, &input[i * size_of(from)], size_of(from));
      const double value = decode(from, element);
      const double product =
          from == kFloat64 || to == kFloat64 ? value * factor : static_cast<float>(value) * static_cast<float>(factor);
      results[i] = encode(to, to == kFloat64 ? product : static_cast<float>(product));
    }
    expected = bytes_of(to, results);
  }

  void check(Rig& rig, size_t input_offset, size_t output_offset, unsigned blocks = 2) const {
    const size_t count = input.size() / size_of(from);
    const std::string what = text("{} {} at {} times {} to {} at {}, on {} blocks", count, name_of(from), input_offset,
                                  factor, name_of(to), output_offset, blocks);
    const Buffer source(rig, input, {input_offset});
    const Buffer target(rig, opposite_of(expected), {output_offset});
    rig.kernels(blocks).convert(from, source.data(), factor, count, to, target.data(), rig.stream());
    target.expect(expected, what);
    source.expect(input, "the input of " + what);
    if (size_of(from) != size_of(to)) return;
    rig.kernels(blocks).convert(from, source.data(), factor, count, to, source.data(), rig.stream());
    source.expect(expected, "in place, " + what);
  }

  DataType from;
  DataType to;
  double factor;
  Bytes input;
  Bytes expected;
};

void for_each_pair(const std::function<void(DataType, DataType, Random&)>& visit) {
  Random random(1);
  for (const DataType from : kFloats) {
    for (const DataType to : kFloats) visit(from, to, random);
  }
}

void every_conversion(Rig& rig) {
  for_each_pair([&](DataType from, DataType to, Random& random) {
    const Conversion conversion(from, wild_bytes(from, 9001, random), 1.0 / 3, to);
    conversion.check(rig, 3 * size_of(from) % 16, 3 * size_of(to) % 16);
    conversion.check(rig, 1 + random() % 15, 0);
  });
}

void conversion_lengths(Rig& rig) {
  for_each_pair([&](DataType from, DataType to, Random& random) {
    for (size_t count = 0; count <= 70; ++count) {
      const Conversion conversion(from, wild_bytes(from, count, random), -0.7, to);
      const size_t skipped = random() % 16;
      conversion.check(rig, skipped * size_of(from) % 16, skipped * size_of(to) % 16);
      conversion.check(rig, random() % 16, random() % 16);
    }
    const Conversion conversion(from, wild_bytes(from, 65536 + random() % 16384, random), 3, to);
    for (const unsigned blocks : {1, 3, 1000}) {
      conversion.check(rig, 0, 0, blocks);
      conversion.check(rig, 1 + random() % 15, random() % 16, blocks);
    }
  });
}

void conversion_misalignments(Rig& rig) {
  for_each_pair([&](DataType from, DataType to, Random& random) {
    const Conversion conversion(from, wild_bytes(from, 99, random), 0.125, to);
    for (size_t offsets = 0; offsets < 256; ++offsets) conversion.check(rig, offsets / 16, offsets % 16);
  });
}

void extreme_factors(Rig& rig) {
  for_each_pair([&](DataType from, DataType to, Random& random) {
    for (const double factor : {0.0, -0.0, 1e-41, 1e-310, 1e38, 1e300, HUGE_VAL, std::nan("")}) {
      Conversion(from, wild_bytes(from, 301, random), factor, to).check(rig, 0, 0);
    }
  });
}

// Widens every code. Narrows its value, the tie with the next code, and the floats on either side of each.
void every_code_and_tie(Rig& rig) {
  for (const DataType type : {kFloat16, kBfloat16, kFloat8E4M3, kFloat8E5M2}) {
    const Elements codes = every_code(type);
    Conversion(type, bytes_of(type, codes), 1, kFloat32).check(rig, 0, 0);
    Elements floats;
    for (const uint64_t code : codes) {
      const double value = decode(type, code);
      const double next = decode(type, (code + 1) % codes.size());
      const double step = std::isfinite(next) ? next - value : value - decode(type, code - 1);
      for (const double centre : {value, value + step / 2}) {
        const uint64_t bits = encode(kFloat32, centre);
        floats.insert(floats.end(), {bits - 1, bits, bits + 1});
      }
    }
    Conversion(kFloat32, bytes_of(kFloat32, floats), 1, type).check(rig, 0, 0);
  }
}

constexpr Check kChecks[] = {
    {"EveryConversion", every_conversion, true},
    {"ConversionLengths", conversion_lengths, false},
    {"ConversionMisalignments", conversion_misalignments, false},
    {"ExtremeFactors", extreme_factors, false},
    {"EveryCodeAndTie", every_code_and_tie, false},
};

}  // namespace

std::span<const Check> conversion_checks() { return kChecks; }

}  // namespace sennit::cuda::test
