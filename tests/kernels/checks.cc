#include "tests/kernels/checks.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>
#include <stdexcept>

#include "kernels/float_mode.h"
#include "tests/kernels/reference.h"
#include "tests/kernels/trial.h"
#include "tests/support/effort.h"

namespace sennit::kernels::test {
namespace {

using sennit::test::full_run;
using enum DataType;
using enum ReduceOp;

constexpr std::array kStores = {Store::kCached, Store::kStreaming};
constexpr std::array kSmallFloats = {kFloat16, kBfloat16, kFloat8E4M3, kFloat8E5M2};

void require(bool condition, const char* complaint) {
  if (!condition) throw std::runtime_error(complaint);
}

void for_each_type(const std::function<void(DataType, Random&)>& visit) {
  Random random(1);
  for (int type = 0; type < kDataTypes; ++type) visit(static_cast<DataType>(type), random);
}

void for_each_reduction(const std::function<void(Reduction, Random&)>& visit) {
  for_each_type([&](DataType type, Random& random) {
    for (int op = 0; op < (is_float(type) ? kReduceOps : kReduceOpsWithBitwise); ++op)
      visit({.type = type, .op = static_cast<ReduceOp>(op), .divisor = 3}, random);
  });
}

std::vector<Elements> draw(decltype(&wild_elements) kind, DataType type, size_t inputs, size_t count, Random& random) {
  std::vector<Elements> drawn(inputs);
  for (Elements& input : drawn) input = kind(type, count, random);
  return drawn;
}

void check_anywhere(const Path& path, Reduction how, const std::vector<Elements>& inputs, Random& random) {
  const size_t unit = random() % 4 == 0 ? 1 : size_of(how.type);
  Placement where{.output_offset = random() % 64 * unit, .input_offset = random() % 64};
  if (random() % 2 == 0) where.echo_offset = random() % 64;
  if (random() % 2 == 0) where.output_is_input = random() % inputs.size();
  how.store = kStores[random() % 2];
  check_reduce(path, how, inputs, expected_result(how, inputs), where);
}

void check_aligned(const Path& path, const Reduction& how, const std::vector<Elements>& inputs) {
  check_reduce(path, how, inputs, expected_result(how, inputs));
}

Elements every_code(DataType type) {
  Elements codes(size_t{1} << (8 * size_of(type)));
  std::iota(codes.begin(), codes.end(), 0);
  return codes;
}

void every_short_length(const Path& path) {
  for_each_reduction([&](Reduction how, Random& random) {
    for (size_t count = 0; count * size_of(how.type) <= 400; ++count) {
      check_anywhere(path, how, draw(wild_elements, how.type, 1 + random() % 3, count, random), random);
    }
  });
}

void random_shapes(const Path& path) {
  for_each_reduction([&](Reduction how, Random& random) {
    for (size_t trial = 0; trial < (full_run() ? 96 : 12); ++trial) {
      const size_t inputs = std::array{1, 2, 3, 4, 5, 7, 8, 9, 10, 16, 17, 25}[trial % 12];
      const size_t count = random() % 40000 / size_of(how.type) / (1 + trial % 3);
      how.divisor = inputs;
      const auto kind = inputs > 4 && random() % 2 == 0 ? tame_elements : wild_elements;
      check_anywhere(path, how, draw(kind, how.type, inputs, count, random), random);
    }
  });
}

void thousands_of_inputs(const Path& path) {
  for_each_type([&](DataType type, Random& random) {
    const auto inputs = draw(tame_elements, type, 3001, (full_run() ? 1400 : 344) / size_of(type), random);
    for (int op = 0; op < kReduceOps; ++op) {
      check_anywhere(path, {.type = type, .op = static_cast<ReduceOp>(op), .divisor = 3001}, inputs, random);
    }
  });
}

void every_misalignment(const Path& path) {
  for_each_type([&](DataType type, Random& random) {
    for (const size_t input_count : {2, 3, 9}) {
      const auto inputs = draw(tame_elements, type, input_count, 333 / size_of(type), random);
      const Elements expected = expected_result({.type = type}, inputs);
      for (size_t offset = 0; offset < 64; ++offset) {
        for (const Store store : kStores) {
          const Reduction how{.type = type, .store = store};
          check_reduce(path, how, inputs, expected, {.input_offset = offset, .echo_offset = offset});
          check_reduce(path, how, inputs, expected, {.output_offset = offset, .echo_offset = 0});
          check_reduce(path, how, inputs, expected, {.output_offset = offset, .output_is_input = offset % input_count});
        }
      }
    }
  });
}

void extreme_divisors(const Path& path) {
  for_each_type([&](DataType type, Random& random) {
    for (const uint32_t divisor : {1U, 127U, 128U, 256U, 65537U, 0x1000001U, 0x80000000U, 0xffffffffU}) {
      check_aligned(path, {.type = type, .op = kAvg, .divisor = divisor}, draw(wild_elements, type, 2, 300, random));
    }
  });
}

void every_pair_of_bytes(const Path& path) {
  std::vector<Elements> pairs(2, every_code(kFloat16));
  for (uint64_t& element : pairs[0]) element %= 256;
  for (uint64_t& element : pairs[1]) element /= 256;
  for_each_reduction([&](Reduction how, Random&) {
    if (size_of(how.type) == 1) check_aligned(path, how, pairs);
  });
}

void every_small_float(const Path& path) {
  for_each_reduction([&](Reduction how, Random& random) {
    if (!is_float(how.type) || size_of(how.type) > 2) return;
    const Elements codes = every_code(how.type);
    check_aligned(path, how, {codes});
    for (int trial = 0; trial < (full_run() ? 32 : 2); ++trial) {
      check_aligned(path, how, {codes, wild_elements(how.type, codes.size(), random)});
    }
  });
}

// The average of two neighbours is a tie. Unequal weights land on either side of it.
void every_tie(const Path& path) {
  for (const DataType type : kSmallFloats) {
    const Elements codes = every_code(type);
    Elements next = codes;
    for (uint64_t& code : next) code = (code + 1) % codes.size();
    check_aligned(path, {.type = type, .op = kAvg, .divisor = 2}, {codes, next});
    check_aligned(path, {.type = type, .op = kAvg, .divisor = 5}, {codes, next, codes, next, codes});
    check_aligned(path, {.type = type, .op = kAvg, .divisor = 5}, {codes, next, codes, next, next});
  }
}

// These do not rest on the reference.
void known_answers(const Path& path) {
  const auto expect = [&](Reduction how, const Elements& column, uint64_t answer) {
    for (const size_t count : {1, 300}) {
      std::vector<Elements> inputs;
      for (const uint64_t element : column) inputs.emplace_back(count, element);
      check_reduce(path, how, inputs, Elements(count, answer));
    }
  };
  const auto followed_by = [](uint64_t first, size_t times, uint64_t rest) {
    Elements column(1 + times, rest);
    column[0] = first;
    return column;
  };
  expect({kBfloat16}, followed_by(0x4380, 7, 0x3f80), 0x4384);     // 256 + 7 x 1 = 263, rounded once to 264
  expect({kBfloat16}, followed_by(0x3f80, 4095, 0x3f80), 0x4580);  // 4096 x 1
  expect({kBfloat16}, {0x4380, 0x3f80}, 0x4380);                   // 257 ties down to 256
  expect({kBfloat16}, {0x4380, 0x3f80, 0x3800}, 0x4381);           // one fp32 step above the tie
  expect({kFloat16}, {0x6800, 0x3c00, 0x0c00}, 0x6801);            // the same at 2049
  expect({kFloat16}, {0x7bff, 0x4c00}, 0x7c00);                    // 65504 + 16 overflows
  expect({kFloat16}, {0x7bff, 0x7bff, 0xfbff}, 0x7bff);            // but not on the way
  expect({kFloat16, kAvg, 2}, {0x8001, 0x0000}, 0x8000);           // underflow keeps the sign
  expect({kFloat8E4M3}, {0x7e, 0x7e}, 0x7e);                       // 448 + 448 saturates
  expect({kFloat8E5M2}, {0xfc, 0x3c}, 0xfb);                       // and so does infinity
  expect({kFloat32}, {0x7f800000, 0xff800000}, 0x7fffffff);        // infinity - infinity
  expect({kFloat32}, {0x80000000, 0x80000000}, 0x80000000);
  expect({kFloat32}, {0x4b800000, 0x3f800000, 0x3f800000}, 0x4b800000);  // 2^24 + 1 + 1, from the left
  expect({kFloat32, kMax}, {0xffc00000, 0xbf800000, 0x7f800001}, 0xbf800000);
  expect({kFloat32, kMax}, {0x80000000, 0, 0x80000000}, 0);
  expect({kFloat32, kMin}, {0, 0x80000000, 0}, 0x80000000);
  expect({kInt8, kAvg, 2}, {100, 101}, 0xe5);  // the sum wraps to -55, and -27.5 becomes -27
  expect({kUint8, kAvg, 2}, {100, 101}, 100);
}

void scaling(const Path& path) {
  for_each_type([&](DataType type, Random& random) {
    for (const size_t count : {0, 1, 3, 77, 1024, 1025, 8192, 17001}) {
      const Elements elements = wild_elements(type, count, random);
      for (const Elements& factor : {tame_elements(type, 1, random), wild_elements(type, 1, random)}) {
        const Elements expected = expected_result({type, kProd}, {elements, Elements(count, factor[0])});
        Buffer input(size_of(type), elements, random());
        Buffer output(size_of(type), elements, random());
        Buffer scalar(size_of(type), factor, random());
        for (Buffer* target : {&output, &input}) {
          scale(path, type, input.data(), scalar.data(), count, target->data());
          target->expect(expected, "scaling " + std::string(name_of(type)));
        }
      }
    }
  });
}

void copying(const Path& path) {
  Random random(2);
  for (const size_t bytes : {0, 1, 63, 64, 255, 256, 257, 319, 320, 4096, 10007}) {
    const Elements elements = wild_elements(kUint8, bytes, random);
    for (size_t offset = 0; offset < 64; ++offset) {
      for (const Store store : kStores) {
        Buffer input(1, elements, random());
        Buffer output(1, Elements(bytes, 0x5a), offset);
        copy(path, output.data(), input.data(), bytes, store);
        output.expect(elements, "a copy of " + std::to_string(bytes) + " to offset " + std::to_string(offset));
      }
    }
  }
}

Elements narrowed(const Elements& floats) {
  Elements halves = floats;
  for (uint64_t& element : halves) element = reference::encode(kBfloat16, reference::decode(kFloat32, element));
  return halves;
}

Elements widened(Elements halves) {
  for (uint64_t& element : halves) element <<= 16;
  return halves;
}

// Every bfloat16, and the floats at and around the tie that follows it.
void narrowing_every_tie(const Path& path) {
  for (const uint64_t low : {0, 1, 0x7fff, 0x8000, 0x8001, 0xffff}) {
    Elements floats = widened(every_code(kBfloat16));
    for (uint64_t& element : floats) element |= low;
    Buffer input(4, floats, 0);
    Buffer output(2, floats, 0);
    narrow(path, input.data(), floats.size(), output.data());
    output.expect(narrowed(floats), "narrowing");
  }
}

void narrowing_and_widening(const Path& path) {
  Random random(3);
  for (size_t count = 0; count <= (full_run() ? 3000 : 200); count += 1 + count / 70) {
    const Elements floats = wild_elements(kFloat32, count, random);
    const uint64_t factor = wild_elements(kFloat32, 1, random)[0];
    const Elements halves = narrowed(expected_result({kFloat32, kProd}, {floats, Elements(count, factor)}));
    Buffer input(4, floats, random());
    Buffer output(2, floats, random());
    narrow(path, input.data(), count, output.data(), std::bit_cast<float>(static_cast<uint32_t>(factor)));
    output.expect(halves, "narrowing with a factor");

    for (const Store store : kStores) {
      Buffer apart(4, floats, random() % 2 == 0 ? random() : 4 * random());
      widen(path, output.data(), count, apart.data(), store);
      apart.expect(widened(halves), "widening");
      std::memcpy(input.data(), output.data(), 2 * count);
      widen(path, input.data(), count, input.data(), store);
      input.expect(widened(halves), "widening in place");
    }

    require(narrow(path, input.data(), count, output.data()), "a loss was reported where there was none");
    if (count == 0) continue;
    input.data()[4 * (random() % count) + random() % 2] = std::byte{1};
    require(!narrow(path, input.data(), count, output.data()), "a loss went unreported");
  }
}

void narrowed_sums(const Path& path) {
  Random random(4);
  for (size_t trial = 0; trial < (full_run() ? 4000 : 400); ++trial) {
    const size_t count = trial % 200;
    const auto kind = random() % 2 == 0 ? tame_elements : wild_elements;
    std::vector<Elements> inputs = draw(kind, kBfloat16, 1 + random() % 11, count, random);
    const Elements floats = kind(kFloat32, count, random);
    NarrowSum how{.divisor = random() % 2 == 0 ? 1U : 3U, .store = kStores[random() % 2]};
    if (random() % 4 != 0) inputs[how.wide_input = random() % inputs.size()] = narrowed(floats);
    const Elements expected = expected_result({kBfloat16, kAvg, how.divisor}, inputs);

    std::vector<Buffer> buffers;
    buffers.reserve(inputs.size());
    Buffer wide(4, floats, random() % 2 == 0 ? random() : 4 * random());
    std::vector<const void*> pointers;
    for (size_t i = 0; i < inputs.size(); ++i) {
      buffers.emplace_back(2, inputs[i], random());
      pointers.push_back(i == how.wide_input ? wide.data() : buffers.back().data());
    }
    // Both outputs are inputs too, unless left out.
    const uint64_t left_out = random() % 3;
    sum_narrowed(path, how, pointers, count, left_out == 0 ? nullptr : buffers[0].data(),
                 left_out == 1 ? nullptr : wide.data());
    buffers[0].expect(left_out == 0 ? inputs[0] : expected, "a narrowed sum");
    wide.expect(left_out == 1 ? floats : widened(expected), "a narrowed sum, widened");
  }
}

// Reading past either end of the input would fault.
void inputs_beside_unmapped_pages(const Path& path) {
  const size_t page = sysconf(_SC_PAGESIZE);
  void* mapping = mmap(nullptr, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(mapping != MAP_FAILED, "mmap failed");
  const std::shared_ptr<void> owner(mapping, [page](void* start) { munmap(start, 3 * page); });
  std::byte* zeros = static_cast<std::byte*>(mapping) + page;
  require(mprotect(zeros, page, PROT_READ) == 0, "mprotect failed");
  for_each_type([&](DataType type, Random& random) {
    for (size_t count = 0; count * size_of(type) <= 400; ++count) {
      const size_t bytes = count * size_of(type);
      Buffer output(size_of(type), Elements(count, 1), random() * size_of(type));
      for (const std::byte* input : {zeros, zeros + page - bytes}) {
        for (const size_t inputs : {2, 3, 9}) {
          reduce(path, {type}, std::vector<const void*>(inputs, input), count, output.data());
        }
        scale(path, type, input, zeros + page - size_of(type), count, output.data());
        copy(path, output.data(), input, bytes, Store::kStreaming);
      }
      output.expect(Elements(count, 0), "zeros");
      if (type != kFloat32) continue;
      const std::array<const void*, 2> last = {zeros + page - bytes, zeros + page - bytes / 2};
      narrow(path, last[0], count, output.data());
      widen(path, last[1], count, output.data());
      sum_narrowed(path, {.wide_input = 0}, last, count, nullptr, output.data());
    }
  });
}

// Flushes subnormals and rounds toward zero. On x86 it also traps on invalid operations and overflow.
#if defined(__x86_64__)
constexpr FloatMode kHostileMode = 0xfb40;
#elif defined(__aarch64__)
constexpr FloatMode kHostileMode = 0x7c00000;  // with default NaNs and the alternative half format
#else
constexpr FloatMode kHostileMode = kDefaultFloatMode;
#endif

void callers_float_mode(const Path& path) {
  for_each_reduction([&](Reduction how, Random& random) {
    const auto inputs = draw(wild_elements, how.type, 2, 1001, random);
    const Elements expected = expected_result(how, inputs);
    const FloatMode original = float_mode();
    const std::shared_ptr<void> restore(nullptr, [original](void*) { set_float_mode(original); });
    set_float_mode(kHostileMode);
    check_reduce(path, how, inputs, expected);
    require(float_mode() == kHostileMode, "the caller's floating-point mode was not restored");
  });
}

void callers_float_mode_on_the_wire(const Path& path) {
  Random random(5);
  const Elements floats = wild_elements(kFloat32, 1001, random);
  const Elements halves = narrowed(expected_result({kFloat32, kProd}, {floats, Elements(floats.size(), 0x3e99999a)}));
  const Elements sums = expected_result({kBfloat16}, {narrowed(floats), halves});
  Buffer input(4, floats, 0);
  Buffer output(2, floats, 0);
  const FloatMode original = float_mode();
  const std::shared_ptr<void> restore(nullptr, [original](void*) { set_float_mode(original); });
  set_float_mode(kHostileMode);
  narrow(path, input.data(), floats.size(), output.data(), 0.3F);
  output.expect(halves, "narrowing");
  sum_narrowed(path, {.wide_input = 0}, std::array<const void*, 2>{input.data(), output.data()}, floats.size(),
               output.data());
  output.expect(sums, "a narrowed sum");
  require(float_mode() == kHostileMode, "the caller's floating-point mode was not restored");
}

constexpr Check kChecks[] = {
    {"KnownAnswers", known_answers},
    {"EveryShortLength", every_short_length},
    {"RandomShapes", random_shapes},
    {"ThousandsOfInputs", thousands_of_inputs},
    {"EveryMisalignment", every_misalignment},
    {"ExtremeDivisors", extreme_divisors},
    {"EveryPairOfBytes", every_pair_of_bytes},
    {"EverySmallFloat", every_small_float},
    {"EveryTie", every_tie},
    {"Scaling", scaling},
    {"Copying", copying},
    {"NarrowingEveryTie", narrowing_every_tie},
    {"NarrowingAndWidening", narrowing_and_widening},
    {"NarrowedSums", narrowed_sums},
    {"InputsBesideUnmappedPages", inputs_beside_unmapped_pages},
    {"CallersFloatMode", callers_float_mode},
    {"CallersFloatModeOnTheWire", callers_float_mode_on_the_wire},
};

}  // namespace

std::span<const Check> path_checks() { return kChecks; }

}  // namespace sennit::kernels::test
