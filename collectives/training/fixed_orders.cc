#include "collectives/training/fixed_orders.h"

#include <algorithm>
#include <queue>
#include <tuple>

namespace sennit::training {
namespace {

int gather_priority(int bundle) { return kTopPriority - 1 - bundle; }

int reduce_priority(const Problem& problem, int bundle) {
  return problem.needs_norms ? kTopPriority : gather_priority(bundle);
}

// A preemptive link does the ordering itself.
void launch_when_ready(const Problem& problem, const Fusion& fusion, Bytes block_bytes, Method method,
                       Builder& builder) {
  for (int bundle : fusion.by_readiness) {
    while (builder.uncut(bundle) > 0) {
      int block = builder.cut(bundle, std::min(block_bytes, builder.uncut(bundle)));
      builder.reduce(block, method, reduce_priority(problem, bundle));
      if (method == Method::kHalves) builder.gather(block, gather_priority(bundle));
    }
  }
}

// Launches what priorities would choose each time that an in-order link falls free.
void launch_by_priority(const Problem& problem, const Fusion& fusion, Bytes block_bytes, Method method,
                        Builder& builder) {
  // Priority, minus the bundle, and the block to gather; or kNoBlock, to reduce the bundle's next one.
  std::priority_queue<std::tuple<int, int, int>> waiting;
  auto next = fusion.by_readiness.begin();
  while (next != fusion.by_readiness.end() || !waiting.empty()) {
    Time now = waiting.empty() ? std::max(builder.now(), fusion.bundles[*next].ready) : builder.now();
    for (; next != fusion.by_readiness.end() && fusion.bundles[*next].ready <= now; ++next) {
      waiting.emplace(reduce_priority(problem, *next), -*next, kNoBlock);
    }
    int bundle = -std::get<1>(waiting.top());
    int block = std::get<2>(waiting.top());
    if (block != kNoBlock) {
      waiting.pop();
      builder.gather(block);
      continue;
    }
    block = builder.cut(bundle, std::min(block_bytes, builder.uncut(bundle)));
    builder.reduce(block, method);
    if (builder.uncut(bundle) == 0) waiting.pop();
    if (method == Method::kHalves) waiting.emplace(gather_priority(bundle), -bundle, block);
  }
}

}  // namespace

Schedule whole_when_ready(const Problem& problem, const Fusion& fusion) {
  Builder builder(problem, fusion);
  for (int bundle : fusion.by_readiness) builder.reduce(builder.cut_rest(bundle), Method::kWhole);
  return std::move(builder).finish();
}

Schedule gather_after_backward(const Problem& problem, const Fusion& fusion) {
  Builder builder(problem, fusion);
  std::vector<int> block_of(fusion.size(), kNoBlock);
  for (int bundle : fusion.by_readiness) {
    block_of[bundle] = builder.cut_rest(bundle);
    builder.reduce(block_of[bundle], Method::kHalves);
  }
  for (int bundle = 0; bundle < fusion.size(); ++bundle) {
    if (block_of[bundle] != kNoBlock) builder.gather(block_of[bundle], gather_priority(bundle));
  }
  return std::move(builder).finish();
}

Schedule by_first_use(const Problem& problem, const Fusion& fusion, Bytes block_bytes, Method method) {
  Builder builder(problem, fusion);
  (problem.link.preemptive ? launch_when_ready : launch_by_priority)(problem, fusion, block_bytes, method, builder);
  return std::move(builder).finish();
}

}  // namespace sennit::training
