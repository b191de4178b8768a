#include "collectives/algorithms/phases.h"

namespace sennit::algorithms {
namespace {

void direct_all_reduce(Builder& build, Data input, Data output) {
  // Rank 0's part of block 0 is never empty, so its result already tells every rank that all have started.
  build.keep_empty_messages(false);
  Parts parts(input.bytes, build.element_bytes(), build.size(), build.plan().owners);
  Target target = total_into(output.slice(parts.of(build.rank())), true);
  Data own = direct_reduce_scatter(build, build.everyone(), parts, input, target);
  direct_all_gather(build, build.everyone(), parts, own, output);
}

void ring_all_reduce(Builder& build, Data input, Data output) {
  Parts parts(input.bytes, build.element_bytes(), build.size(), build.size());
  Data own = ring_reduce_scatter(build, parts, input, total_into(output.slice(parts.of(build.rank())), true));
  ring_all_gather(build, parts, own, output);
}

void tree_all_reduce(Builder& build, Data input, Data output) {
  Tree tree{0, build.plan().radix};
  tree_broadcast(build, tree, tree_reduce(build, tree, input, total_into(output, true)), output);
}

}  // namespace

void all_reduce(Builder& build) {
  const Plan& plan = build.plan();
  Extent block = build.piece_of(build.shape().count);
  Data input = input_at(block);
  Data output = output_at(block);
  switch (plan.algorithm) {
    case Algorithm::kOneShot:
    case Algorithm::kExchange: exchange_all_reduce(build, build.everyone(), plan.radix, input, output); break;
    case Algorithm::kRadix: radix_all_reduce(build, build.everyone(), plan.radix, input, output); break;
    case Algorithm::kRing: ring_all_reduce(build, input, output); break;
    case Algorithm::kTree: tree_all_reduce(build, input, output); break;
    case Algorithm::kTwoLevel:
    case Algorithm::kTwoLevelExchange: two_level_all_reduce(build, input, output); break;
    case Algorithm::kServed: served_all_reduce(build); break;
    default: direct_all_reduce(build, input, output);
  }
}

}  // namespace sennit::algorithms
