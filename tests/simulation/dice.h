#pragma once

#include <bit>
#include <initializer_list>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "tests/collectives/values.h"

namespace sennit::test::simulation {

// Random choices that are the same with any standard library, as those of <random>'s distributions are not.
class Dice {
 public:
  explicit Dice(uint64_t seed) : seed_(mix(seed, 0)) {}

  uint64_t word() { return mix(mix(seed_, thrown_++), 0); }
  bool one_in(uint64_t times) { return word() % times == 0; }

  template <class Integer>
  Integer between(Integer least, Integer most) {
    return least + static_cast<Integer>(word() % (static_cast<uint64_t>(most - least) + 1));
  }
  int below(size_t limit) { return static_cast<int>(word() % limit); }

  // Each power of two in the range is about as likely as any other.
  uint64_t spread(uint64_t least, uint64_t most) {
    uint64_t top = uint64_t{1} << between<uint64_t>(std::bit_width(least), std::bit_width(most));
    return between(std::max(least, top / 2), std::min(most, top - 1));
  }
  Duration spread(Duration least, Duration most) { return Duration(spread(least.count(), most.count())); }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  template <class T>
  void shuffle(std::vector<T>& items) {
    for (size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[below(left)]);
  }

 private:
  uint64_t seed_;
  uint64_t thrown_ = 0;
};

}  // namespace sennit::test::simulation
