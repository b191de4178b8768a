#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/kernels.h"
#include "kernels/wire.h"

// The kernels of each instruction set. Only tests and benchmarks choose a path; all else uses kernels.h.
namespace sennit::kernels {

// The checked arguments of reduce().
struct Job {
  const void* const* inputs;
  size_t input_count;
  size_t bytes;
  std::byte* output;
  std::byte* echo;
  uint32_t divisor;
  Store store;
};

// The checked arguments of a function of wire.h.
struct WireJob {
  const void* const* inputs = nullptr;
  size_t input_count = 1;
  size_t count = 0;
  std::byte* halves = nullptr;
  std::byte* floats = nullptr;
  NarrowSum how{};
  float factor = 1;
};

struct Path {
  using Kernel = void (*)(const Job&);

  std::string_view name;
  Kernel kernels[kDataTypes][kReduceOpsWithBitwise];
  bool (*narrow)(const WireJob&);
  void (*widen)(const WireJob&);
  void (*sum_narrowed)(const WireJob&);
};

extern const Path kPortablePath;
#ifdef __x86_64__
extern const Path kAvx2Path;
extern const Path kAvx512Path;
#endif

// The paths that this processor and operating system can run, best first.
std::span<const Path* const> available_paths();

// As in kernels.h, on a given path.
void reduce(const Path& path, const Reduction& how, std::span<const void* const> inputs, size_t count, void* output,
            void* echo = nullptr);
void scale(const Path& path, DataType type, const void* input, const void* factor, size_t count, void* output);
void copy(const Path& path, void* output, const void* input, size_t bytes, Store store);

// As in wire.h.
bool narrow(const Path& path, const void* floats, size_t count, void* halves, float factor = 1);
void widen(const Path& path, const void* halves, size_t count, void* floats, Store store = Store::kCached);
void sum_narrowed(const Path& path, const NarrowSum& how, std::span<const void* const> inputs, size_t count,
                  void* halves, void* floats = nullptr);

}  // namespace sennit::kernels
