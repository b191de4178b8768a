#include "perf/checker.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>

#include "perf/traffic.h"

namespace sennit::perf {
namespace {

using Stretch = Checker::Stretch;

constexpr uint64_t kPieceBytes = 512 << 10;

static_assert(std::endian::native == std::endian::little, "an element is taken to be the first bytes of a uint64_t");

uint64_t input_count(const Call& call) {
  if (call.traffic != nullptr) return call.traffic->sent_by(call.rank) / size_of(call.type);
  return call.count * (traits(call.collective).whole_input ? call.ranks : 1);
}

uint64_t output_bytes(const Call& call) {
  return traits(call.collective).whole_output ? footprint(call) : call.bytes();
}

// Off the root, reduce and gather must leave the output as it was: zero, but for the input when in place.
Stretch untouched(const Call& call, uint64_t offset) {
  bool holds_input = call.input == call.output + offset * size_of(call.type);
  return {offset, call.count, holds_input ? call.rank : Stretch::kZero, 0};
}

Stretch part_from(int peer, const Call& call) {
  uint64_t offset = peer * call.count;
  if (call.traffic != nullptr) {
    size_t size = size_of(call.type);
    return {call.traffic->output_offset(peer, call.rank) / size, call.traffic->bytes(peer, call.rank) / size, peer,
            call.traffic->input_offset(peer, call.rank) / size};
  }
  if (call.collective == Collective::kGather && call.rank != call.root) return untouched(call, offset);
  return {offset, call.count, peer, call.collective == Collective::kAllToAll ? call.rank * call.count : 0};
}

std::vector<Stretch> expected_output(const Call& call) {
  if (traits(call.collective).whole_output) {
    std::vector<Stretch> parts(call.ranks);
    for (int peer = 0; peer < call.ranks; ++peer) parts[peer] = part_from(peer, call);
    uint64_t end = parts.back().offset + parts.back().count;
    parts.push_back({end, output_bytes(call) / size_of(call.type) - end, Stretch::kZero, 0});
    return parts;
  }
  if (call.collective == Collective::kReduce && call.rank != call.root) return {untouched(call, 0)};
  int source = traits(call.collective).reduces ? Stretch::kReduced : call.root;
  if (call.collective == Collective::kSendReceive) source = (call.rank + call.ranks - 1) % call.ranks;
  return {{0, call.count, source, traits(call.collective).whole_input ? call.rank * call.count : 0}};
}

uint64_t count_differences(std::span<const std::byte> found, const std::byte* expected, size_t size,
                           uint64_t tolerance) {
  if (std::memcmp(found.data(), expected, found.size()) == 0) return 0;
  uint64_t wrong = 0;
  for (size_t offset = 0; offset < found.size(); offset += size) {
    uint64_t left = 0;
    uint64_t right = 0;
    std::memcpy(&left, &found[offset], size);
    std::memcpy(&right, expected + offset, size);
    if (std::max(left, right) - std::min(left, right) > tolerance) ++wrong;
  }
  return wrong;
}

uint64_t count_beyond(std::span<const std::byte> found, const std::byte* expected, std::span<const double> allowances) {
  uint64_t wrong = 0;
  for (size_t index = 0; index < found.size() / sizeof(float); ++index) {
    float left = 0;
    float right = 0;
    std::memcpy(&left, &found[index * sizeof(float)], sizeof(float));
    std::memcpy(&right, expected + index * sizeof(float), sizeof(float));
    bool within = std::abs(left - right) <= allowances[index % Pattern::kPeriod];  // false for a NaN
    if (!within) ++wrong;
  }
  return wrong;
}

}  // namespace

void Checker::generate(const Stretch& stretch, DataType type, const Pattern& pattern) {
  size_t size = size_of(type);
  uint64_t period = Pattern::kPeriod * size;
  expected_.assign(std::min(stretch.count * size, kPieceBytes / period * period), std::byte{0});
  allowances_.clear();
  if (stretch.source == Stretch::kZero) return;
  bool rounded = stretch.source == Stretch::kReduced && pattern.is_rounded();
  for (uint64_t index = 0; index < std::min(stretch.count, Pattern::kPeriod); ++index) {
    uint64_t bits = stretch.source == Stretch::kReduced ? pattern.reduced(stretch.first + index)
                                                        : pattern.input(stretch.source, stretch.first + index);
    std::memcpy(&expected_[index * size], &bits, size);
    if (rounded) allowances_.push_back(pattern.allowance(stretch.first + index));
  }
  for (uint64_t offset = period; offset < expected_.size(); offset += period) {
    std::memcpy(&expected_[offset], expected_.data(), std::min(period, expected_.size() - offset));
  }
}

void Checker::prepare(int slot, const Call& call, const Pattern& pattern) {
  lane_.zero(slot, call.output, output_bytes(call));
  generate({0, input_count(call), call.rank, 0}, call.type, pattern);
  uint64_t bytes = input_count(call) * size_of(call.type);
  // The input is read-only for the operation alone.
  auto* input = const_cast<std::byte*>(call.input);
  for (uint64_t offset = 0; offset < bytes; offset += expected_.size()) {
    lane_.write(slot, input + offset, std::span(expected_).first(std::min(expected_.size(), bytes - offset)));
  }
}

uint64_t Checker::count_wrong(int slot, const Call& call, const Pattern& pattern) {
  size_t size = size_of(call.type);
  uint64_t wrong = 0;
  for (const Stretch& stretch : expected_output(call)) {
    generate(stretch, call.type, pattern);
    uint64_t tolerance = stretch.source == Stretch::kReduced ? pattern.tolerance() : 0;
    uint64_t bytes = stretch.count * size;
    for (uint64_t offset = 0; offset < bytes; offset += expected_.size()) {
      found_.resize(std::min(expected_.size(), bytes - offset));
      lane_.read(slot, call.output + stretch.offset * size + offset, found_);
      wrong += allowances_.empty() ? count_differences(found_, expected_.data(), size, tolerance)
                                   : count_beyond(found_, expected_.data(), allowances_);
    }
  }
  return wrong;
}

}  // namespace sennit::perf
