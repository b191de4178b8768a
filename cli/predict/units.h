#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/wire.h"
#include "collectives/training/problem.h"

// Quantities as people type and read them. The parsers throw, with the text and what to write in its place.
namespace sennit::cli {

// In bits per second. Prefixes are powers of 1000, or of 1024 with an i. A capital B means bytes.
double parse_bandwidth(std::string_view typed);
training::Time parse_latency(std::string_view typed);
// Counts that are separated by commas or spaces.
std::vector<int> parse_rank_counts(std::string_view typed);
// As SENNIT_WIRE takes it.
Wire parse_wire(std::string_view typed);
// Whether `word` is the rest of the flag's value, as in `--bandwidth 25 Gbit/s` or `--ranks 2, 4` without quotes.
bool continues_value(std::string_view flag, std::string_view value, std::string_view word);

// To about three digits.
std::string name_bandwidth(double bits_per_second);
std::string name_bytes(double bytes);
std::string name_time(training::Time time);

}  // namespace sennit::cli
