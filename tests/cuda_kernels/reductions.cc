// reduce() and scale(), beside the CPU's kernels.
#include <functional>
#include <optional>

#include "base/text.h"
#include "tests/cuda_kernels/checks.h"
#include "tests/support/effort.h"

namespace sennit::cuda::test {
namespace {

using kernels::Reduction;
using enum DataType;
using enum ReduceOp;

struct Layout {
  Place output{};
  std::vector<Place> inputs{Place{}};  // repeated as needed
  std::optional<Place> echo{};
  std::optional<size_t> output_is_input{};  // the index of that input
  unsigned blocks = 2;
};

std::string describe(const Reduction& how, size_t inputs, size_t count, const Layout& where) {
  std::string offsets;
  for (const Place& place : where.inputs) offsets += text(" {}", place.offset);
  return text("{} of {} x {} {}, divisor {}, on {} blocks, inputs at{}, output at {}{}{}", name_of(how.op), inputs,
              count, name_of(how.type), how.divisor, where.blocks, offsets, where.output.offset,
              where.output_is_input ? " in place" : "", where.echo ? text(", echo at {}", where.echo->offset) : "");
}

void check(Rig& rig, const Reduction& how, const std::vector<Bytes>& inputs, const Layout& where) {
  const size_t count = inputs[0].size() / size_of(how.type);
  std::vector<const void*> on_host;
  std::vector<const void*> on_device;
  std::vector<Buffer> buffers;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Place place = where.output_is_input == i ? where.output : where.inputs[i % where.inputs.size()];
    on_host.push_back(inputs[i].data());
    on_device.push_back(buffers.emplace_back(rig, inputs[i], place).data());
  }
  Bytes expected(inputs[0].size());
  kernels::reduce(how, on_host, count, expected.data());
  const Buffer output =
      where.output_is_input ? buffers[*where.output_is_input] : Buffer(rig, opposite_of(expected), where.output);
  std::optional<Buffer> echo;
  if (where.echo) echo.emplace(rig, opposite_of(expected), *where.echo);

  rig.kernels(where.blocks).reduce(how, on_device, count, output.data(), echo ? echo->data() : nullptr, rig.stream());

  const std::string what = describe(how, inputs.size(), count, where);
  output.expect(expected, what);
  if (echo) echo->expect(expected, "the echo of " + what);
  for (size_t i = 0; i < std::min<size_t>(inputs.size(), 4); ++i) {
    if (where.output_is_input != i) buffers[i].expect(inputs[i], "an input of " + what);
  }
}

void for_each_reduction(const std::function<void(Reduction, Random&)>& visit) {
  Random random(1);
  for (int index = 0; index < kDataTypes; ++index) {
    const auto type = static_cast<DataType>(index);
    for (int op = 0; op < (is_float(type) ? kReduceOps : kReduceOpsWithBitwise); ++op) {
      visit({.type = type, .op = static_cast<ReduceOp>(op), .divisor = 3}, random);
    }
  }
}

std::vector<Bytes> draw(decltype(&wild_bytes) kind, DataType type, size_t inputs, size_t count, Random& random) {
  std::vector<Bytes> drawn(inputs);
  for (Bytes& input : drawn) input = kind(type, count, random);
  return drawn;
}

// All buffers equally far from a vector's start, by whole elements: the fast loop.
Layout alike(DataType type, Random& random) {
  const Place place{random() * size_of(type) % 16};
  return {.output = place, .inputs = {place}, .echo = place};
}

Layout unlike(Random& random) {
  const size_t first = random() % 16;
  return {
      .output = {random() % 16}, .inputs = {{first}, {(first + 1 + random() % 15) % 16}}, .echo = {{random() % 16}}};
}

Layout anywhere(DataType type, size_t inputs, Random& random) {
  Layout where = random() % 2 == 0 ? alike(type, random) : unlike(random);
  if (random() % 2 == 0) where.echo.reset();
  if (random() % 2 == 0) where.output_is_input = random() % inputs;
  return where;
}

void every_reduction(Rig& rig) {
  for_each_reduction([&](Reduction how, Random& random) {
    const auto inputs = draw(wild_bytes, how.type, 3, 9000 / size_of(how.type) + 1, random);
    check(rig, how, inputs, alike(how.type, random));
    check(rig, how, inputs, unlike(random));
  });
}

void every_short_length(Rig& rig) {
  for_each_reduction([&](Reduction how, Random& random) {
    for (size_t count = 0; count * size_of(how.type) <= 100; ++count) {
      const size_t inputs = 1 + random() % 4;
      check(rig, how, draw(wild_bytes, how.type, inputs, count, random), anywhere(how.type, inputs, random));
    }
  });
}

// The buffer that the vectors are aligned to is the echo if there is one, so the output takes its turn both ways.
void every_misalignment(Rig& rig) {
  for_each_reduction([&](Reduction how, Random& random) {
    const auto inputs = draw(wild_bytes, how.type, 3, 107 / size_of(how.type), random);
    for (size_t one = 0; one < 16; ++one) {
      for (size_t other = 0; other < 16; ++other) {
        check(rig, how, inputs, {.output = {one}, .inputs = {{other}, {one}}});
        if (how.op != kSum && !sennit::test::full_run()) continue;
        check(rig, how, inputs, {.output = {other}, .inputs = {{one}}, .echo = {{one}}, .output_is_input = other % 3});
      }
    }
  });
}

// A block takes 8 to 32 KiB at a time, in rows of 8 KiB.
void grids(Rig& rig) {
  for_each_reduction([&](Reduction how, Random& random) {
    for (const unsigned blocks : {1, 2, 3, 16, 1000}) {
      if (how.op != kSum && random() % 4 != 0 && !sennit::test::full_run()) continue;
      const size_t bytes = 8192 * (1 + random() % 30) - 48 + random() % 96;
      const size_t inputs = 1 + random() % 5;
      Layout where = anywhere(how.type, inputs, random);
      where.blocks = blocks;
      check(rig, how, draw(wild_bytes, how.type, inputs, bytes / size_of(how.type), random), where);
    }
  });
}

void check_many_inputs(Rig& rig, Reduction how, size_t inputs, Random& random) {
  how.divisor = inputs;
  check(rig, how, draw(tame_bytes, how.type, inputs, 90 / size_of(how.type), random),
        anywhere(how.type, inputs, random));
}

void table_of_inputs(Rig& rig) {
  Random random(1);
  for (const size_t inputs : {128, 129, 501}) check_many_inputs(rig, {kBfloat16}, inputs, random);
}

void thousands_of_inputs(Rig& rig) {
  for_each_reduction([&](Reduction how, Random& random) {
    check_many_inputs(rig, how, how.op == kAvg ? 1000 + random() % 2 : 127 + random() % 4, random);
  });
  // Summed in bfloat16, ones would stop at 256.
  const Buffer ones(rig, bytes_of(kBfloat16, Elements(25, 0x3f80)), {});
  const Buffer sum(rig, Bytes(50), {});
  const std::vector<const void*> inputs(Dispatcher::kMostInputs, ones.data());
  rig.kernels(2).reduce({kBfloat16}, inputs, 25, sum.data(), nullptr, rig.stream());
  sum.expect(bytes_of(kBfloat16, Elements(25, 0x4780)), "a sum of 65536 ones");
}

void extreme_divisors(Rig& rig) {
  for_each_reduction([&](Reduction how, Random& random) {
    if (how.op != kAvg) return;
    for (const uint32_t divisor : {1U, 127U, 128U, 256U, 65537U, 0x1000001U, 0x80000000U, 0xffffffffU}) {
      check(rig, {how.type, kAvg, divisor}, draw(wild_bytes, how.type, 2, 301, random), {});
    }
  });
}

void every_pair_of_bytes(Rig& rig) {
  Elements high = every_code(kFloat16);
  for (uint64_t& element : high) element /= 256;
  const std::vector pairs = {bytes_of(kUint8, every_code(kFloat16)), bytes_of(kUint8, high)};
  for_each_reduction([&](Reduction how, Random&) {
    if (size_of(how.type) == 1) check(rig, how, pairs, {});
  });
}

// The average of two neighbours is a tie. Unequal weights land on either side of it.
void every_small_float(Rig& rig) {
  for_each_reduction([&](Reduction how, Random& random) {
    if (!is_float(how.type) || size_of(how.type) > 2) return;
    Elements elements = every_code(how.type);
    const Bytes codes = bytes_of(how.type, elements);
    check(rig, how, {codes}, {});
    check(rig, how, {codes, wild_bytes(how.type, elements.size(), random)}, {});
    if (how.op != kAvg) return;
    for (uint64_t& element : elements) ++element;
    const Bytes next = bytes_of(how.type, elements);
    check(rig, {how.type, kAvg, 2}, {codes, next}, {});
    check(rig, {how.type, kAvg, 3}, {codes, next, codes}, {});
    check(rig, {how.type, kAvg, 3}, {codes, next, next}, {});
  });
}

void pinned_memory(Rig& rig) {
  Random random(1);
  for (size_t trial = 0; trial < 8; ++trial) {
    Layout where = trial % 2 == 0 ? alike(kBfloat16, random) : unlike(random);
    where.inputs.push_back({where.inputs[0].offset, true});
    where.output.pinned = (trial & 2) != 0;
    where.echo->pinned = (trial & 4) != 0;
    check(rig, {kBfloat16}, draw(wild_bytes, kBfloat16, 3, 20001, random), where);
  }
}

void scaling(Rig& rig) {
  for_each_reduction([&](Reduction how, Random& random) {
    if (how.op != kProd) return;
    for (const size_t count : {0, 1, 77, 3001}) {
      const Bytes elements = wild_bytes(how.type, count, random);
      for (const Bytes& factor : {tame_bytes(how.type, 1, random), wild_bytes(how.type, 1, random)}) {
        Bytes expected(elements.size());
        kernels::scale(how.type, elements.data(), factor.data(), count, expected.data());
        const Buffer input(rig, elements, {random() % 16});
        const Buffer output(rig, opposite_of(expected), {random() % 16});
        for (const Buffer* target : {&output, &input}) {
          rig.kernels(2).scale(how.type, input.data(), factor.data(), count, target->data(), rig.stream());
          target->expect(expected, text("scaling {} {}", count, name_of(how.type)));
        }
      }
    }
  });
}

constexpr Check kChecks[] = {
    {"EveryReduction", every_reduction, true},
    {"TableOfInputs", table_of_inputs, true},
    {"PinnedMemory", pinned_memory, true},
    {"EveryShortLength", every_short_length, false},
    {"EveryMisalignment", every_misalignment, false},
    {"Grids", grids, false},
    {"ThousandsOfInputs", thousands_of_inputs, false},
    {"ExtremeDivisors", extreme_divisors, false},
    {"EveryPairOfBytes", every_pair_of_bytes, false},
    {"EverySmallFloat", every_small_float, false},
    {"Scaling", scaling, false},
};

}  // namespace

std::span<const Check> reduction_checks() { return kChecks; }

}  // namespace sennit::cuda::test
