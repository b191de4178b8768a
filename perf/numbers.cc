#include "perf/numbers.h"

#include <cctype>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <string_view>

#include "base/settings.h"
#include "perf/failure.h"

namespace sennit::perf {
namespace {

template <class Number, class Parse>
std::optional<Number> number_variable(const char* name, Number least, Number most, Parse parse) {
  std::optional<std::string> value = variable(name);
  if (!value) return std::nullopt;
  std::optional<Number> number = parse(*value);
  if (!number || *number < least || *number > most) {
    stop(Exit::kUsage, "{}='{}' is not valid; use a number from {} to {}", name, *value, least, most);
  }
  return number;
}

}  // namespace

std::optional<int64_t> parse_c_integer(const std::string& word, int base) {
  char* end = nullptr;
  errno = 0;
  int64_t value = std::strtoll(word.c_str(), &end, base);
  if (errno != 0 || end == word.c_str() || *end != '\0') return std::nullopt;
  return value;
}

std::optional<double> parse_real(const std::string& word) {
  char* end = nullptr;
  double value = std::strtod(word.c_str(), &end);
  if (end == word.c_str() || *end != '\0' || !std::isfinite(value)) return std::nullopt;
  return value;
}

std::optional<uint64_t> parse_byte_count(const std::string& word) {
  char* end = nullptr;
  double value = std::strtod(word.c_str(), &end);
  if (end == word.c_str()) return std::nullopt;
  while (*end == ' ') ++end;
  if (*end != '\0') {
    size_t power = std::string_view("kmg").find(static_cast<char>(std::tolower(static_cast<unsigned char>(*end))));
    if (power == std::string_view::npos) return std::nullopt;
    value = std::ldexp(value, 10 * static_cast<int>(power + 1));
  }
  if (std::isnan(value) || value < 0 || value > 0x1p60) return std::nullopt;
  return static_cast<uint64_t>(value);
}

std::optional<std::string> variable(const char* name) {
  const char* value = environment(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<int64_t> integer_variable(const char* name, int64_t least, int64_t most) {
  return number_variable(name, least, most, [](const std::string& word) { return parse_c_integer(word); });
}

std::optional<double> real_variable(const char* name, double least, double most) {
  return number_variable(name, least, most, parse_real);
}

}  // namespace sennit::perf
