#define FMT_HEADER_ONLY
#include "base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>

namespace sennit {

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string printable(std::string_view outside) {
  std::string result;
  auto code_at = [&](size_t i) { return i < outside.size() ? static_cast<unsigned char>(outside[i]) : 0; };
  // U+0080 to U+009F, which some terminals obey.
  auto starts_c1 = [&](size_t i) { return code_at(i) == 0xc2 && code_at(i + 1) >= 0x80 && code_at(i + 1) < 0xa0; };
  for (size_t i = 0; i < outside.size(); ++i) {
    if (code_at(i) < 0x20 || code_at(i) == 0x7f || starts_c1(i) || (i > 0 && starts_c1(i - 1))) {
      result += text("\\x{:02x}", code_at(i));
    } else {
      result += outside[i];
    }
  }
  return result;
}

std::string name_ranks(std::span<const int> ascending) {
  std::string result = ascending.size() == 1 ? "rank " : "ranks ";
  for (size_t first = 0; first < ascending.size();) {
    size_t last = first;
    while (last + 1 < ascending.size() && ascending[last + 1] == ascending[last] + 1) ++last;
    if (last == first + 1) last = first;
    result += text("{}{}", first > 0 ? ", " : "", ascending[first]);
    if (last > first) result += text("-{}", ascending[last]);
    first = last + 1;
  }
  return result;
}

std::optional<int64_t> parse_integer(std::string_view digits) {
  int64_t value = 0;
  const char* end = digits.data() + digits.size();
  auto [stop, error] = std::from_chars(digits.data(), end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

std::optional<uint64_t> parse_size(std::string_view size) {
  double value = 0;
  const char* end = size.data() + size.size();
  auto [stop, error] = std::from_chars(size.data(), end, value);
  if (error != std::errc()) return std::nullopt;
  std::string unit(stop, end);
  std::ranges::transform(unit, unit.begin(), [](unsigned char letter) { return std::tolower(letter); });
  unit.erase(0, unit.find_first_not_of(' '));
  if (!unit.empty()) {
    size_t power = std::string_view("kmg").find(unit[0]);
    std::string_view rest = std::string_view(unit).substr(1);
    if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "ib")) return std::nullopt;
    value *= static_cast<double>(uint64_t{1} << (10 * (power + 1)));
  }
  if (!(value >= 0 && value < 0x1p63)) return std::nullopt;
  return static_cast<uint64_t>(value);
}

}  // namespace sennit
