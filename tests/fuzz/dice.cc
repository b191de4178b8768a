#include "tests/fuzz/dice.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace sennit::fuzz {

std::string Dice::bytes(size_t count) {
  std::string result(count, '\0');
  for (char& byte : result) byte = static_cast<char>(word());
  return result;
}

void Dice::mutate_number(std::span<std::byte> input) {
  size_t width = std::min(size_t{1} << below(4), std::bit_floor(input.size()));
  auto some_place = [&] { return input.data() + below(input.size() / width) * width; };
  std::byte* place = some_place();
  uint64_t number = 0;
  std::memcpy(&number, place, width);
  uint64_t bit = uint64_t{1} << below(8 * width);
  switch (below(7)) {
    case 0: number ^= bit; break;
    case 1: number += 1 + below(4); break;
    case 2: number -= 1 + below(4); break;
    case 3: number = below(16) - 4; break;
    case 4: number = bit + below(3) - 1; break;
    case 5: std::memcpy(&number, some_place(), width); break;
    default: number = word();
  }
  std::memcpy(place, &number, width);
}

void Dice::mutate(std::span<std::byte> input) {
  if (input.empty()) return;
  mutate_number(input);
  if (one_in(4)) mutate_number(input);
}

void Dice::mutate(std::string& input) {
  if (!one_in(8)) return mutate(std::as_writable_bytes(std::span(input)));
  if (one_in(2)) return input.resize(below(input.size() + 1));
  input += bytes(1 + below(64));
}

}  // namespace sennit::fuzz
