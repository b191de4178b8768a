#include "cli/predict/units.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <span>

#include "base/error.h"
#include "base/settings.h"
#include "base/split.h"

namespace sennit::cli {
namespace {

constexpr double kLeastBandwidth = 1e3;
constexpr double kMostBandwidth = 1e15;
// A smaller number without a unit was surely not meant as bits per second.
constexpr double kLeastBareBandwidth = 1e6;
constexpr double kMostLatency = 1e10;
constexpr int kMostRanks = 1 << 20;

struct Quantity {
  double number = 0;
  std::string unit;  // without spaces
};

std::optional<Quantity> quantity_in(std::string_view typed) {
  typed.remove_prefix(std::min(typed.find_first_not_of(" \t+"), typed.size()));
  Quantity quantity;
  const char* end = typed.data() + typed.size();
  auto [stop, error] = std::from_chars(typed.data(), end, quantity.number);
  if (error != std::errc() || !std::isfinite(quantity.number)) return std::nullopt;
  quantity.unit.assign(stop, end);
  // Text that is copied from a data sheet has spaces that do not break.
  for (std::string_view space : {" ", "\t", "\r", "\n", "\u00a0", "\u202f"}) {
    for (size_t at = 0; (at = quantity.unit.find(space)) != std::string::npos;) quantity.unit.erase(at, space.size());
  }
  return quantity;
}

std::string in_lower_case(std::string words) {
  for (char& letter : words) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return words;
}

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// What one of the unit is, in bits per second.
std::optional<double> bandwidth_unit(std::string unit) {
  double scale = 1;
  if (size_t power = std::string_view("kmgt").find(in_lower_case(unit)[0]); power != std::string_view::npos) {
    const bool binary = in_lower_case(unit)[1] == 'i';
    scale = std::pow(binary ? 1024 : 1000, power + 1);
    unit.erase(0, binary ? 2 : 1);
  }
  std::string noun = in_lower_case(unit);
  for (std::string_view per_second : {"/second", "/sec", "/s", "ps"}) {
    if (noun.ends_with(per_second)) noun.erase(noun.size() - per_second.size());
  }
  if (is_among(noun, {"byte", "bytes"}) || (noun == "b" && unit[0] == 'B')) return 8 * scale;
  if (is_among(noun, {"", "b", "bit", "bits", "be", "e", "ig", "ige"})) return scale;  // as in 25GbE
  return std::nullopt;
}

std::optional<double> latency_unit(const std::string& unit) {
  std::string word = in_lower_case(unit);
  for (std::string_view second : {"seconds", "second", "secs", "sec", "s"}) {
    if (!word.ends_with(second)) continue;
    word.erase(word.size() - second.size());
    if (is_among(word, {"n", "nano"})) return 1;
    if (is_among(word, {"u", "\u00b5", "\u03bc", "micro"})) return 1e3;
    if (is_among(word, {"m", "milli"})) return 1e6;
    return word.empty() ? std::optional(1e9) : std::nullopt;
  }
  return std::nullopt;
}

// `units` rise by a factor of 1000.
std::string in_units(double value, std::span<const std::string_view> units) {
  size_t index = 0;
  for (; value >= 999.5 && index + 1 < units.size(); ++index) value /= 1000;
  return value < 999.5 ? text("{:.3g} {}", value, units[index]) : text("{:.0f} {}", value, units[index]);
}

}  // namespace

double parse_bandwidth(std::string_view typed) {
  const std::optional<Quantity> quantity = quantity_in(typed);
  const std::optional<double> unit = quantity ? bandwidth_unit(quantity->unit) : std::nullopt;
  if (!unit) {
    fail(Fault::kInvalidArgument, "'{}' is not a bandwidth; write it like 10gbit, 2.5G, 25 Gbit/s or 3GB/s", typed);
  }
  if (quantity->unit.ends_with("BPS")) {
    fail(Fault::kInvalidArgument, "'{}' could be bits or bytes; write it with bit/s or B/s", typed);
  }
  if (quantity->unit.empty() && quantity->number > 0 && quantity->number < kLeastBareBandwidth) {
    fail(Fault::kInvalidArgument, "'{0}' needs a unit, as in {0}gbit or {0}mbit", typed);
  }
  const double bandwidth = quantity->number * *unit;
  if (bandwidth < kLeastBandwidth || bandwidth > kMostBandwidth) {
    fail(Fault::kInvalidArgument, "'{}' is out of range; use {} to {}", typed, name_bandwidth(kLeastBandwidth),
         name_bandwidth(kMostBandwidth));
  }
  return bandwidth;
}

training::Time parse_latency(std::string_view typed) {
  const std::optional<Quantity> quantity = quantity_in(typed);
  if (quantity && quantity->unit.empty()) {
    if (quantity->number == 0) return 0;
    fail(Fault::kInvalidArgument, "'{0}' needs a unit, as in {0}us or {0}ms", typed);
  }
  const std::optional<double> unit = quantity ? latency_unit(quantity->unit) : std::nullopt;
  if (!unit) fail(Fault::kInvalidArgument, "'{}' is not a time; write it like 50us or 1.5ms", typed);
  const double latency = quantity->number * *unit;
  if (latency < 0 || latency > kMostLatency) {
    fail(Fault::kInvalidArgument, "'{}' is out of range; use 0 to {}", typed, name_time(kMostLatency));
  }
  return std::llround(latency);
}

std::vector<int> parse_rank_counts(std::string_view typed) {
  std::vector<int> counts;
  for (const std::string& word : split(typed, ", ")) {
    const std::optional<int64_t> count = parse_integer(word);
    if (!count || *count < 1 || *count > kMostRanks) {
      fail(Fault::kInvalidArgument, "'{}' is not a count of ranks; use whole numbers from 1 to {}, as in 2,4,64", word,
           kMostRanks);
    }
    if (word.starts_with('0')) {
      fail(Fault::kInvalidArgument, "a comma separates counts, so '{}' has one of '{}'; write 4096, not 4,096", typed,
           word);
    }
    counts.push_back(static_cast<int>(*count));
  }
  if (counts.empty()) fail(Fault::kInvalidArgument, "'{}' has no count of ranks; write them like 2,4,64", typed);
  return counts;
}

Wire parse_wire(std::string_view typed) {
  Settings settings;
  const SettingRow& row = *std::ranges::find(setting_rows(), "SENNIT_WIRE", &SettingRow::name);
  if (!row.parse(typed, settings)) fail(Fault::kInvalidArgument, "'{}' is not a wire; use {}", typed, row.values);
  return settings.wire;
}

bool continues_value(std::string_view flag, std::string_view value, std::string_view word) {
  if (word.empty()) return false;
  if (flag == "--ranks") return word.find_first_not_of("0123456789,") == std::string_view::npos;
  const std::optional<Quantity> quantity = quantity_in(value);
  if (!quantity || !quantity->unit.empty()) return false;
  const std::string unit(word);
  return (flag == "--bandwidth" && bandwidth_unit(unit)) || (flag == "--latency" && latency_unit(unit));
}

std::string name_bandwidth(double bits_per_second) {
  constexpr std::array<std::string_view, 5> kUnits = {"bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"};
  return in_units(bits_per_second, kUnits);
}

std::string name_bytes(double bytes) {
  constexpr std::array<std::string_view, 5> kUnits = {"B", "kB", "MB", "GB", "TB"};
  return in_units(bytes, kUnits);
}

std::string name_time(training::Time time) {
  constexpr std::array<std::string_view, 4> kUnits = {"ns", "us", "ms", "s"};
  return time == 0 ? "0 s" : in_units(static_cast<double>(time), kUnits);
}

}  // namespace sennit::cli
