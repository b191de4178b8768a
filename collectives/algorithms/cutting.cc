// How a call is measured and cut into blocks.
#include <algorithm>
#include <limits>

#include "base/error.h"
#include "collectives/algorithms/choice.h"
#include "collectives/algorithms/team.h"
#include "collectives/algorithms/tuning.h"

namespace sennit::algorithms {
namespace {

// Leaves room to round up and to add without wrapping.
constexpr uint64_t kMostBytes = uint64_t{1} << 62;

[[noreturn]] void fail_too_large(const Shape& shape) {
  fail(Fault::kInvalidArgument, "this {} is too large; check its counts, or divide it into several calls",
       name_of(shape.collective));
}

void check_one_per_rank(const Problem& problem, size_t entries, std::string_view what) {
  if (entries == 0 || entries == problem.cluster.members.size()) return;
  fail(Fault::kInvalidArgument, "this {} has {} {} for {} ranks; give one per rank", name_of(problem.shape.collective),
       entries, what, problem.ranks);
}

// A block's needs, counted in pieces. A piece is one owner's part, or a block's bytes of one share.
struct Needs {
  uint64_t message = 1;  // in the largest message
  uint64_t scratch = 0;  // in the scratch memory of the rank that needs most
};

// A radix level receives its group's pieces at most twice from each other group, and the levels shrink by half or more.
constexpr uint64_t kRadixScratchPerPiece = 4;

Needs needs_of(const Problem& problem, const Plan& plan) {
  const Layout& layout = problem.cluster.layout;
  const Shape& shape = problem.shape;
  uint64_t ranks = problem.ranks;
  uint64_t radix = plan.radix;
  // Whether an all-to-all is in place is each rank's own affair, so all cut as if it were.
  if (shape.collective == Collective::kAllToAll) return {1, ranks};
  if (!reduces(shape.collective) && plan.algorithm != Algorithm::kRadix) return {};
  uint64_t scaled = shape.premultiplied || problem.narrowed ? plan.owners : 0;
  // An all-gather that passes on what it has received narrows that again.
  uint64_t relayed = problem.narrowed ? 2 : 0;
  switch (plan.algorithm) {
    case Algorithm::kOneShot:
    case Algorithm::kExchange: return {1, radix * levels_of(ranks, radix) + scaled};
    case Algorithm::kRadix:
      return {divide_up(ranks, radix), (reduces(shape.collective) ? kRadixScratchPerPiece + 1 + relayed : 1) * ranks};
    case Algorithm::kRing: return {1, (2 + relayed) * ranks + scaled};
    case Algorithm::kTree: return {1, radix + 1 + scaled + relayed};
    case Algorithm::kTwoLevel: return {1, layout.most_per_host + kRadixScratchPerPiece + scaled + 2 * relayed};
    case Algorithm::kTwoLevelExchange:
      return {1, layout.most_per_host + radix * levels_of(layout.hosts, radix) + scaled + relayed};
    default: return {1, ranks + scaled};
  }
}

// As large as still fills the pipeline. The length of an uneven all-to-all is each rank's own.
uint64_t device_message(const Problem& problem, const Plan& plan) {
  if (!problem.shape.exchanges.empty()) return kMostDeviceMessage;
  uint64_t pieces = problem.has_shares() ? 1 : plan.owners;
  return std::clamp(problem.length / (pieces * kDeviceWindowBlocks), kLeastDeviceMessage, kMostDeviceMessage);
}

// The largest piece, or 0 if not even one element fits a message.
uint64_t largest_piece(const Problem& problem, const Plan& plan) {
  const Cluster& cluster = problem.cluster;
  uint64_t usual = problem.ranks == 1 ? kLocalBlockBytes : slowest_link(cluster.layout).message_bytes;
  if (problem.staged) usual = device_message(problem, plan);
  if (plan.throttled) {
    uint64_t pieces = problem.has_shares() ? 1 : plan.owners;
    usual = std::clamp(problem.length / (pieces * kThrottledBlocks), kLeastThrottledMessage, usual);
  }
  uint64_t message = std::max(cluster.block_size != 0 ? cluster.block_size : usual, problem.element_bytes);
  Needs needs = needs_of(problem, plan);
  // All that a block moves may have to be staged.
  if (problem.staged)
    needs.scratch = std::max<uint64_t>(needs.scratch, problem.has_shares() ? problem.ranks : plan.owners);
  uint64_t piece = message / needs.message;
  if (needs.scratch > 0) piece = std::min(piece, std::max(kScratchBytes / needs.scratch, problem.element_bytes));
  return piece - piece % cutting_unit(piece, problem.element_bytes);
}

}  // namespace

Problem::Problem(const Cluster& whole_cluster, const Shape& whole_shape, bool narrow)
    : cluster(whole_cluster),
      shape(whole_shape),
      ranks(cluster.size()),
      narrowed(narrow),
      element_bytes(size_of(narrow ? DataType::kBfloat16 : shape.type)) {
  check_one_per_rank(*this, shape.shares.size(), "shares");
  check_one_per_rank(*this, shape.exchanges.size(), "exchanges");
  auto add = [&](uint64_t count, uint64_t times) {
    if (count > (kMostBytes - total) / (element_bytes * times)) fail_too_large(shape);
    length = std::max(length, count * element_bytes);
    total += count * element_bytes * times;
  };
  for (uint64_t share : shape.shares) add(share, 1);
  for (const Exchange& exchange : shape.exchanges) add(std::max(exchange.send_count, exchange.receive_count), 1);
  if (shape.shares.empty() && shape.exchanges.empty()) add(shape.count, has_shares() ? ranks : 1);
  empty = shape.collective == Collective::kBarrier || (total == 0 && shape.exchanges.empty());
}

bool Problem::has_shares() const {
  return shape.collective != Collective::kAllReduce && shape.collective != Collective::kBroadcast &&
         shape.collective != Collective::kReduce;
}

uint64_t window_of(const Plan& plan, uint64_t least_blocks, uint64_t least_bytes) {
  uint64_t window = std::max(least_bytes, least_blocks * plan.block_bytes);
  return plan.blocks > 1 ? std::min(window, kMostBlocksInWindow * plan.block_bytes) : window;
}

bool cut(const Problem& problem, Plan& plan) {
  plan.coding = problem.narrowed ? Coding::kNarrowed : Coding::kPlain;
  const Layout& layout = problem.cluster.layout;
  plan.throttled = problem.narrowed && plan.algorithm == Algorithm::kDirect && layout.spans_network();
  plan.block_bytes = kCacheLine;
  if (!problem.empty) {
    uint64_t piece = largest_piece(problem, plan);
    if (piece == 0) return false;
    uint64_t pieces = problem.has_shares() ? 1 : plan.owners;
    bool uneven_pairs = !problem.shape.exchanges.empty();
    uint64_t blocks = uneven_pairs ? problem.length / piece + 1 : divide_up(problem.length, piece * pieces);
    if (blocks > std::numeric_limits<uint32_t>::max()) return false;
    // Equal blocks pipeline better than full ones and a remnant.
    plan.stride = uneven_pairs ? piece : piece_size(problem.length, blocks * pieces, problem.element_bytes) * pieces;
    plan.blocks = static_cast<uint32_t>(uneven_pairs ? blocks : divide_up(problem.length, plan.stride));

    uint64_t used = std::min(plan.stride, problem.length);
    uint64_t data = problem.has_shares() ? std::min(used * problem.ranks, problem.total) : used;
    uint64_t scratch = needs_of(problem, plan).scratch * divide_up(used, pieces);
    // Counting at least half of the scratch memory bounds it at twice the window.
    plan.block_bytes = std::max({data, scratch / 2, kCacheLine});

    Collective collective = problem.shape.collective;
    bool one_share_out = collective == Collective::kReduceScatter || collective == Collective::kScatter;
    plan.streaming = (one_share_out ? problem.length : problem.total) >= kStreamingBytes;
  }
  const LinkTuning& link = slowest_link(layout);
  plan.window_bytes = window_of(plan, link.window_blocks, link.window_bytes);
  return true;
}

}  // namespace sennit::algorithms
