#include "kernels/wire.h"

#include "kernels/check.h"
#include "kernels/float_mode.h"
#include "kernels/path.h"

namespace sennit::kernels {
namespace {

// The default floating-point mode, for as long as this lives.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    if (!is_default(callers_)) set_float_mode(kDefaultFloatMode);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() {
    if (!is_default(callers_)) set_float_mode(callers_);
  }

 private:
  FloatMode callers_ = float_mode();
};

void widen_range(const Path& path, const void* halves, size_t begin, size_t end, void* floats, Store store) {
  const void* first = static_cast<const std::byte*>(halves) + begin * sizeof(uint16_t);
  path.widen({.inputs = &first,
              .count = end - begin,
              .floats = static_cast<std::byte*>(floats) + begin * sizeof(float),
              .how = {.store = store}});
}

}  // namespace

bool narrow(const Path& path, const void* floats, size_t count, void* halves, float factor) {
  const DefaultFloatMode mode;
  return path.narrow({.inputs = &floats, .count = count, .halves = static_cast<std::byte*>(halves), .factor = factor});
}

void widen(const Path& path, const void* halves, size_t count, void* floats, Store store) {
  // In place, the later half of what is left always lands beyond all that is still to be read.
  for (; floats == halves && count > 1; count -= count / 2) {
    widen_range(path, halves, count - count / 2, count, floats, store);
  }
  widen_range(path, halves, 0, count, floats, store);
}

void sum_narrowed(const Path& path, const NarrowSum& how, std::span<const void* const> inputs, size_t count,
                  void* halves, void* floats) {
  check({.type = DataType::kBfloat16, .op = ReduceOp::kAvg, .divisor = how.divisor}, inputs.size());
  if (how.wide_input != NarrowSum::kNone && how.wide_input >= inputs.size()) {
    reject("a sum was told that an input which it does not have is float32");
  }
  const DefaultFloatMode mode;
  path.sum_narrowed({.inputs = inputs.data(),
                     .input_count = inputs.size(),
                     .count = count,
                     .halves = static_cast<std::byte*>(halves),
                     .floats = static_cast<std::byte*>(floats),
                     .how = how});
}

bool narrow(const void* floats, size_t count, void* halves, float factor) {
  return narrow(*available_paths().front(), floats, count, halves, factor);
}

void widen(const void* halves, size_t count, void* floats, Store store) {
  widen(*available_paths().front(), halves, count, floats, store);
}

void sum_narrowed(const NarrowSum& how, std::span<const void* const> inputs, size_t count, void* halves, void* floats) {
  sum_narrowed(*available_paths().front(), how, inputs, count, halves, floats);
}

}  // namespace sennit::kernels
