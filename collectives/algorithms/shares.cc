// Reduce-scatter and all-gather. A block holds the same piece of every rank's share, so all links stay busy.
#include <vector>

#include "base/per_thread.h"
#include "collectives/algorithms/phases.h"

namespace sennit::algorithms {
namespace {

uint64_t share_of(const Shape& shape, int rank) { return shape.shares.empty() ? shape.count : shape.shares[rank]; }

struct Workspace {
  std::vector<Extent> spread;
  std::vector<Extent> packed;
};

// Where this block's pieces lie in the buffer that holds all shares.
Parts spread_parts(const Builder& build) {
  std::vector<Extent>& extents = per_thread<Workspace>().spread;
  extents.resize(build.size());
  uint64_t start = 0;
  for (int rank = 0; rank < build.size(); ++rank) {
    uint64_t share = share_of(build.shape(), rank);
    Extent piece = build.piece_of(share);
    extents[rank] = {start + piece.offset, piece.bytes};
    start += share * build.element_bytes();
  }
  return Parts(extents);
}

// The same pieces without gaps. A radix message holds several, so calls of several blocks go through this form.
Parts packed_parts(const Builder& build, const Parts& spread) {
  std::vector<Extent>& extents = per_thread<Workspace>().packed;
  extents.resize(build.size());
  uint64_t offset = 0;
  for (int rank = 0; rank < build.size(); ++rank) {
    extents[rank] = {offset, spread.of(rank).bytes};
    offset += extents[rank].bytes;
  }
  return Parts(extents);
}

void packed_reduce_scatter(Builder& build, const Parts& spread, Data input, const Target& target) {
  Parts packed = packed_parts(build, spread);
  Data staging = build.scratch(packed.of(0, build.size()).bytes);
  Ready filled = Ready::kNow;
  for (int rank = 0; rank < build.size(); ++rank) {
    filled = build.both(filled, build.copy(input.slice(spread.of(rank)), staging.slice(packed.of(rank))).ready);
  }
  radix_reduce_scatter(build, build.everyone(), build.plan().radix, packed, staging.after(build.funnel(filled)),
                       target);
}

void packed_all_gather(Builder& build, const Parts& spread, Data own, Data output) {
  Parts packed = packed_parts(build, spread);
  Data staging = build.scratch(packed.of(0, build.size()).bytes);
  own = build.copy(own, staging.slice(packed.of(build.rank())));
  staging = radix_all_gather(build, build.everyone(), build.plan().radix, packed, own, staging);
  staging.ready = build.funnel(staging.ready);
  for (int rank = 0; rank < build.size(); ++rank) {
    if (rank != build.rank()) build.copy(staging.slice(packed.of(rank)), output.slice(spread.of(rank)));
  }
}

}  // namespace

void reduce_scatter(Builder& build) {
  const Plan& plan = build.plan();
  Parts parts = spread_parts(build);
  Data input = input_at({});
  Target target = total_into(output_at(build.piece_of(share_of(build.shape(), build.rank()))));
  if (plan.algorithm == Algorithm::kDirect) {
    direct_reduce_scatter(build, build.everyone(), parts, input, target);
  } else if (plan.algorithm == Algorithm::kRing) {
    ring_reduce_scatter(build, parts, input, target);
  } else if (plan.blocks == 1) {
    radix_reduce_scatter(build, build.everyone(), plan.radix, parts, input, target);
  } else {
    packed_reduce_scatter(build, parts, input, target);
  }
}

void all_gather(Builder& build) {
  const Plan& plan = build.plan();
  Parts parts = spread_parts(build);
  Data output = output_at({});
  Data home = output.slice(parts.of(build.rank()));
  Data own = build.shape().in_place ? home : input_at(build.piece_of(share_of(build.shape(), build.rank())));
  auto bring_home = [&] { return build.shape().in_place ? home : build.copy(own, home); };
  if (plan.algorithm == Algorithm::kRadix && plan.blocks == 1) {
    radix_all_gather(build, build.everyone(), plan.radix, parts, bring_home(), output);
    return;
  }
  if (plan.algorithm == Algorithm::kDirect) {
    direct_all_gather(build, build.everyone(), parts, own, output);
  } else if (plan.algorithm == Algorithm::kRing) {
    ring_all_gather(build, parts, own, output);
  } else {
    packed_all_gather(build, parts, own, output);
  }
  bring_home();
}

}  // namespace sennit::algorithms
