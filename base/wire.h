#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string_view>

// SENNIT_WIRE: how float32 sums travel. docs/wire.md has the rules.
namespace sennit {

enum class Wire : uint8_t { kExact, kBfloat16 };
inline constexpr std::array<std::string_view, 2> kWireNames = {"exact", "bf16"};

constexpr std::string_view name_of(Wire wire) { return kWireNames.at(static_cast<size_t>(wire)); }

// Of one rank's input. Smaller sums are mostly metrics, and stay exact.
inline constexpr uint64_t kLeastNarrowedBytes = uint64_t{1} << 20;

// An element of a sum is rounded at most this often: once as an input, and once at each level of the algorithm.
inline constexpr int kMostRoundings = 4;
// A group of up to this many ranks, on one host or on a host each, has one level.
inline constexpr int kMostRanksRoundedTwice = 32;

// This setting alone. Never throws: a bad value, which parse_settings refuses, counts as unset.
Wire parse_wire_setting(const std::function<const char*(const char*)>& lookup);

}  // namespace sennit
