#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "perf/collective.h"
#include "perf/pattern.h"
#include "perf/via/via.h"

namespace sennit::perf {

// The data check of one thread's ranks. It keeps no copy of the expected result, only two small pieces.
class Checker {
 public:
  // A run of elements, and where their values come from.
  struct Stretch {
    static constexpr int kReduced = -1;
    static constexpr int kZero = -2;

    uint64_t offset = 0;  // in elements, as are `count` and `first`
    uint64_t count = 0;
    int source = kZero;  // the rank whose input it is, or one of the above
    uint64_t first = 0;  // the pattern's index of the first element
  };

  explicit Checker(Lane& lane) : lane_(lane) {}

  // Zeroes the output of the lane's rank `slot`, then fills its input.
  void prepare(int slot, const Call& call, const Pattern& pattern);

  uint64_t count_wrong(int slot, const Call& call, const Pattern& pattern);

 private:
  // Puts the start of the stretch in `expected_`: all of it, or a whole number of periods.
  void generate(const Stretch& stretch, DataType type, const Pattern& pattern);

  Lane& lane_;
  std::vector<std::byte> expected_;
  std::vector<double> allowances_;  // of a rounded result, for one period
  std::vector<std::byte> found_;
};

}  // namespace sennit::perf
