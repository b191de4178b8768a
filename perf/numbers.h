#pragma once

#include <cstdint>
#include <optional>
#include <string>

// Numbers as nccl-tests spells them, which differs from sennit's settings.
namespace sennit::perf {

// With base 0: decimal, 0x hexadecimal or leading-0 octal.
std::optional<int64_t> parse_c_integer(const std::string& word, int base = 0);

// A finite number with nothing after it.
std::optional<double> parse_real(const std::string& word);

// A real number and an optional K, M or G in either case. What follows that letter does not count.
std::optional<uint64_t> parse_byte_count(const std::string& word);

// A variable's value, unless it is unset or empty.
std::optional<std::string> variable(const char* name);

// These two throw, naming the variable, if it is set to anything else than a number in the range.
std::optional<int64_t> integer_variable(const char* name, int64_t least, int64_t most);
std::optional<double> real_variable(const char* name, double least, double most);

}  // namespace sennit::perf
