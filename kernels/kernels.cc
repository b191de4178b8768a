#include "kernels/kernels.h"

#include <algorithm>
#include <array>
#include <cstring>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "kernels/check.h"
#include "kernels/float_mode.h"
#include "kernels/path.h"

namespace sennit::kernels {
namespace {

#ifdef __x86_64__
// __builtin_cpu_supports also checks that the operating system saves the wide registers.
bool has_avx2() {
  __builtin_cpu_init();
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __builtin_cpu_supports("avx2") && __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
}

bool has_avx512() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#endif

const Path& best_path() {
  static const Path& best = *available_paths().front();
  return best;
}

// The call through a pointer keeps the compiler from moving arithmetic across a change of mode.
[[gnu::always_inline]] inline void run(const Path& path, const Reduction& how, std::span<const void* const> inputs,
                                       size_t count, void* output, void* echo) {
  check(how, inputs.size());
  const Job job{.inputs = inputs.data(),
                .input_count = inputs.size(),
                .bytes = count * size_of(how.type),
                .output = static_cast<std::byte*>(output),
                .echo = static_cast<std::byte*>(echo),
                .divisor = how.divisor,
                .store = how.store};
  const Path::Kernel kernel = path.kernels[static_cast<int>(how.type)][static_cast<int>(how.op)];
  const FloatMode callers = float_mode();
  if (is_default(callers)) [[likely]] {
    return kernel(job);
  }
  set_float_mode(kDefaultFloatMode);
  kernel(job);
  set_float_mode(callers);
}

// A word full of copies of one element.
uint64_t repeat(const void* element, size_t size) {
  uint64_t word = 0;
  std::memcpy(&word, element, size);
  for (size_t filled = size; filled < sizeof word; filled *= 2) word |= word << (8 * filled);
  return word;
}

// From about 2 KiB glibc uses `rep movsb`, which on AMD's Zen 4 can drop to half speed between unequally aligned
// ranges.
bool memcpy_is_slow(const void* output, const void* input, size_t bytes) {
  return bytes >= 2048 && (reinterpret_cast<uintptr_t>(output) - reinterpret_cast<uintptr_t>(input)) % 64 != 0;
}

}  // namespace

std::span<const Path* const> available_paths() {
#ifdef __x86_64__
  static constexpr std::array kPaths = {&kAvx512Path, &kAvx2Path, &kPortablePath};
  static const size_t usable = 1 + (has_avx2() ? 1 : 0) + (has_avx512() ? 1 : 0);
  return std::span(kPaths).last(usable);
#else
  static constexpr std::array kPaths = {&kPortablePath};
  return kPaths;
#endif
}

void reduce(const Path& path, const Reduction& how, std::span<const void* const> inputs, size_t count, void* output,
            void* echo) {
  run(path, how, inputs, count, output, echo);
}

// A product with a short row of copies of the factor, which stays in the first-level cache.
void scale(const Path& path, DataType type, const void* input, const void* factor, size_t count, void* output) {
  check(type);
  if (count == 0) return;
  const size_t size = size_of(type);
  alignas(64) std::array<uint64_t, 1024> factors;
  const size_t row = std::min(count, sizeof factors / size);
  std::fill_n(factors.begin(), (row * size + sizeof(uint64_t) - 1) / sizeof(uint64_t), repeat(factor, size));
  for (size_t done = 0; done < count; done += row) {
    const std::array<const void*, 2> inputs = {static_cast<const std::byte*>(input) + done * size, factors.data()};
    reduce(path, {.type = type, .op = ReduceOp::kProd}, inputs, std::min(row, count - done),
           static_cast<std::byte*>(output) + done * size);
  }
}

void copy(const Path& path, void* output, const void* input, size_t bytes, Store store) {
  if (store == Store::kStreaming || memcpy_is_slow(output, input, bytes)) {
    reduce(path, {.type = DataType::kUint8, .store = store}, {&input, 1}, bytes, output);
  } else if (bytes > 0) {
    std::memcpy(output, input, bytes);
  }
}

void reduce(const Reduction& how, std::span<const void* const> inputs, size_t count, void* output, void* echo) {
  run(best_path(), how, inputs, count, output, echo);
}

void scale(DataType type, const void* input, const void* factor, size_t count, void* output) {
  scale(best_path(), type, input, factor, count, output);
}

void copy(void* output, const void* input, size_t bytes, Store store) {
  copy(best_path(), output, input, bytes, store);
}

std::string_view instruction_set() { return best_path().name; }

}  // namespace sennit::kernels
