#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace sennit {

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments);

// fmt::format, with fmt's implementation compiled once.
template <class... Args>
std::string text(fmt::format_string<Args...> pattern, Args&&... arguments) {
  return format_packed(pattern, fmt::make_format_args(arguments...));
}

// Escapes control characters, so that outside text stays on its line and cannot drive a terminal.
std::string printable(std::string_view outside);

// "rank 3", or "ranks 1, 4-7".
std::string name_ranks(std::span<const int> ascending);

// A whole decimal number with nothing before or after it.
std::optional<int64_t> parse_integer(std::string_view digits);

// A real number with an optional K, M or G in either case, in powers of 1024; "B" or "iB" may follow the letter.
std::optional<uint64_t> parse_size(std::string_view size);

}  // namespace sennit
