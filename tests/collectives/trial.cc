#include "tests/collectives/trial.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "kernels/kernels.h"
#include "tests/collectives/job.h"

namespace sennit::test {
namespace {

using enum Kind;

constexpr size_t kGuardBytes = 128;
constexpr std::byte kUntouched{0xa5};

constexpr std::array<std::string_view, kAllKinds.size()> kKindNames = {
    "all_reduce", "reduce_scatter", "reduce_scatter_v", "reduce",     "all_gather",  "all_gather_v",
    "broadcast",  "gather",         "scatter",          "all_to_all", "all_to_all_v"};

bool is_reducing(Kind kind) { return kind <= kReduce; }
bool scatters(Kind kind) { return kind == kReduceScatter || kind == kReduceScatterV || kind == kScatter; }
bool gathers(Kind kind) { return kind == kAllGather || kind == kAllGatherV || kind == kGather; }

// From 0 to twice `typical`, and often 0.
uint64_t uneven(uint64_t random, uint64_t typical) { return random % 4 == 0 ? 0 : random / 4 % (2 * typical + 1); }

}  // namespace

Trial::Trial(sennit_group* group, const Case& what)
    : group_(group),
      case_(what),
      rank_(sennit_group_rank(group)),
      size_(sennit_group_size(group)),
      element_(size_of(what.type)) {
  lay_out();
  expected_ = memory_;
  if (has_output_) work_out_result();
}

uint64_t Trial::share_of(int rank) const {
  bool even = case_.kind != kReduceScatterV && case_.kind != kAllGatherV;
  return even ? case_.count : uneven(mix(case_.seed + case_.count, rank), case_.count);
}

uint64_t Trial::share_offset(int rank) const {
  uint64_t offset = 0;
  for (int before = 0; before < rank; ++before) offset += share_of(before);
  return offset;
}

uint64_t Trial::traded(int from, int to) const {
  if (case_.in_place && from > to) std::swap(from, to);
  return uneven(mix(case_.seed + case_.count, from * size_ + to), case_.count);
}

// An uneven all-to-all's parts lie in falling order of rank, with a gap after each. Peer -1 gives the total.
uint64_t Trial::trade_offset(int rank, int peer, bool sending) const {
  uint64_t offset = 0;
  for (int other = size_ - 1; other > peer; --other)
    offset += 1 + (sending ? traded(rank, other) : traded(other, rank));
  return offset;
}

uint64_t Trial::input_count(int rank) const {
  if (case_.kind == kAllToAllV) return trade_offset(rank, -1, true);
  return scatters(case_.kind) || case_.kind == kAllToAll ? share_offset(size_) : share_of(rank);
}

uint64_t Trial::output_count() const {
  if (case_.kind == kAllToAllV) return trade_offset(rank_, -1, false);
  return gathers(case_.kind) || case_.kind == kAllToAll ? share_offset(size_) : share_of(rank_);
}

Bytes Trial::input_of(int rank) const {
  uint64_t seed = mix(case_.seed + case_.count, rank);
  if (is_reducing(case_.kind)) return exact_elements(seed, case_.type, case_.op, input_count(rank));
  return random_bytes(seed, input_count(rank) * element_);
}

uint64_t Trial::factor_of(int rank) const { return small_element(case_.type, rank % 3 == 1 ? -2 : 2); }

void Trial::lay_out() {
  has_input_ = rank_ == case_.root || (case_.kind != kBroadcast && case_.kind != kScatter);
  has_output_ = rank_ == case_.root || (case_.kind != kReduce && case_.kind != kGather);
  Bytes input = input_of(rank_);
  input_at_ = output_at_ = kGuardBytes + case_.misalignment;
  if (!case_.in_place) {
    output_at_ += input.size() + kGuardBytes + case_.misalignment;
  } else if (scatters(case_.kind)) {
    output_at_ += share_offset(rank_) * element_;
  } else if (gathers(case_.kind)) {
    input_at_ += share_offset(rank_) * element_;
  }
  memory_.assign(std::max(input_at_ + input.size(), output_at_ + output_count() * element_) + kGuardBytes, kUntouched);
  if (has_input_) std::ranges::copy(input, &memory_[input_at_]);
}

void Trial::work_out_result() {
  switch (case_.kind) {
    case kAllReduce:
    case kReduce: return expect_reduction(0, case_.count);
    case kReduceScatter:
    case kReduceScatterV: return expect_reduction(share_offset(rank_), share_of(rank_));
    case kBroadcast: return expect_copy(case_.root, 0, 0, case_.count);
    case kScatter: return expect_copy(case_.root, share_offset(rank_), 0, case_.count);
    default: break;
  }
  for (int from = 0; from < size_; ++from) {
    if (case_.kind == kAllToAllV) {
      expect_copy(from, trade_offset(from, rank_, true), trade_offset(rank_, from, false), traded(from, rank_));
    } else {
      expect_copy(from, case_.kind == kAllToAll ? share_offset(rank_) : 0, share_offset(from), share_of(from));
    }
  }
}

void Trial::expect_copy(int from, uint64_t input_offset, uint64_t output_offset, uint64_t count) {
  Bytes input = input_of(from);
  std::copy_n(input.data() + input_offset * element_, count * element_,
              &expected_[output_at_ + output_offset * element_]);
}

// The kernels have a suite of their own, which checks them against scalar arithmetic.
void Trial::expect_reduction(uint64_t input_offset, uint64_t count) {
  if (count == 0) return;
  std::vector<Bytes> inputs(size_);
  std::vector<const void*> parts;
  for (int rank = 0; rank < size_; ++rank) {
    inputs[rank] = input_of(rank);
    std::byte* part = &inputs[rank][input_offset * element_];
    uint64_t factor = factor_of(rank);
    if (case_.premultiplied) kernels::scale(case_.type, part, &factor, count, part);
    parts.push_back(part);
  }
  kernels::reduce({case_.type, case_.op, static_cast<uint32_t>(size_)}, parts, count, &expected_[output_at_]);
}

sennit_status Trial::start(sennit_request** request, std::byte* copy) {
  std::byte* base = copy != nullptr ? copy : memory_.data();
  auto op = static_cast<sennit_op>(case_.op);
  if (!case_.premultiplied) return call(base, op, request);
  uint64_t factor = factor_of(rank_);
  must(sennit_op_create_premul_sum(group_, &factor, static_cast<sennit_type>(case_.type), &op));
  sennit_status status = call(base, op, request);
  must(sennit_op_destroy(group_, op));
  return status;
}

sennit_status Trial::call(std::byte* base, sennit_op op, sennit_request** request) {
  const void* in = has_input_ ? base + input_at_ : nullptr;
  void* out = has_output_ ? base + output_at_ : nullptr;
  auto type = static_cast<sennit_type>(case_.type);
  uint64_t count = case_.count;
  int priority = case_.priority;
  std::vector<uint64_t> shares(size_);
  for (int rank = 0; rank < size_; ++rank) shares[rank] = share_of(rank);

  switch (case_.kind) {
    case kAllReduce: return sennit_all_reduce(group_, in, out, count, type, op, priority, request);
    case kReduceScatter: return sennit_reduce_scatter(group_, in, out, count, type, op, priority, request);
    case kReduceScatterV: return sennit_reduce_scatter_v(group_, in, out, shares.data(), type, op, priority, request);
    case kReduce: return sennit_reduce(group_, in, out, count, type, op, case_.root, priority, request);
    case kAllGather: return sennit_all_gather(group_, in, out, count, type, priority, request);
    case kAllGatherV: return sennit_all_gather_v(group_, in, out, shares.data(), type, priority, request);
    case kBroadcast: return sennit_broadcast(group_, in, out, count, type, case_.root, priority, request);
    case kGather: return sennit_gather(group_, in, out, count, type, case_.root, priority, request);
    case kScatter: return sennit_scatter(group_, in, out, count, type, case_.root, priority, request);
    case kAllToAll: return sennit_all_to_all(group_, in, out, count, type, priority, request);
    case kAllToAllV: return call_all_to_all_v(in, out, request);
  }
  give_up("no such kind");
}

sennit_status Trial::call_all_to_all_v(const void* in, void* out, sennit_request** request) {
  std::vector<uint64_t> input_counts, input_offsets, output_counts, output_offsets;
  for (int peer = 0; peer < size_; ++peer) {
    input_counts.push_back(traded(rank_, peer));
    input_offsets.push_back(trade_offset(rank_, peer, true));
    output_counts.push_back(traded(peer, rank_));
    output_offsets.push_back(trade_offset(rank_, peer, false));
  }
  return sennit_all_to_all_v(group_, in, input_counts.data(), input_offsets.data(), out, output_counts.data(),
                             output_offsets.data(), static_cast<sennit_type>(case_.type), case_.priority, request);
}

void Trial::check() const {
  if (std::memcmp(memory_.data(), expected_.data(), memory_.size()) == 0) return;
  auto [got, wanted] = std::ranges::mismatch(memory_, expected_);
  give_up(text("{}: byte {} from the start of the output of {} bytes is {:#x}, not {:#x}", describe(),
               got - memory_.begin() - static_cast<ptrdiff_t>(output_at_), output_count() * element_,
               std::to_integer<int>(*got), std::to_integer<int>(*wanted)));
}

bool Trial::guards_intact() const {
  size_t output_end = output_at_ + output_count() * element_;
  return std::memcmp(memory_.data(), expected_.data(), output_at_) == 0 &&
         std::memcmp(&memory_[output_end], &expected_[output_end], memory_.size() - output_end) == 0;
}

std::string Trial::describe() const {
  return text("{} of {} {}, {}{}, root {}, {}, misaligned by {}, seed {}", kKindNames[static_cast<size_t>(case_.kind)],
              case_.count, name_of(case_.type), case_.premultiplied ? "premultiplied " : "", name_of(case_.op),
              case_.root, case_.in_place ? "in place" : "out of place", case_.misalignment, case_.seed);
}

void run_case(sennit_group* group, const Case& what) {
  Trial trial(group, what);
  if (trial.start(nullptr) != SENNIT_OK) give_up(text("{}: {}", trial.describe(), sennit_last_error()));
  trial.check();
}

}  // namespace sennit::test
