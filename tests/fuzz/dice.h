#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <random>
#include <span>
#include <string>
#include <type_traits>

namespace sennit::fuzz {

// The choices of one case. They follow from the seed alone, with any standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t word() { return engine_(); }
  uint64_t below(uint64_t limit) { return word() % limit; }
  bool one_in(uint64_t chances) { return below(chances) == 0; }
  auto& among(auto& items) { return items[below(std::size(items))]; }
  std::string bytes(size_t count);

  // Changes one or two aligned numbers of 1 to 8 bytes: slightly, to a boundary, or to a neighbour's value.
  void mutate(std::span<std::byte> input);
  // May also cut or extend it.
  void mutate(std::string& input);
  template <class Plain>
  void mutate_value(Plain& value) {
    static_assert(std::is_trivially_copyable_v<Plain>);
    mutate(std::as_writable_bytes(std::span(&value, 1)));
  }

 private:
  void mutate_number(std::span<std::byte> input);

  std::mt19937_64 engine_;
};

}  // namespace sennit::fuzz
