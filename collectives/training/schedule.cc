#include "collectives/training/schedule.h"

#include <algorithm>

#include "base/error.h"

namespace sennit::training {

Fusion::Fusion(const Problem& problem, std::vector<int> assignment) : bundle_of(std::move(assignment)) {
  for (const Tensor& tensor : problem.tensors) {
    backward = std::max(backward, tensor.ready);
    forward += tensor.forward;
  }
  Time tail = forward;
  for (size_t index = 0; index < problem.tensors.size(); ++index) {
    const Tensor& tensor = problem.tensors[index];
    if (bundle_of[index] == size()) bundles.push_back({.tail = tail});
    Bundle& bundle = bundles[bundle_of[index]];
    bundle.bytes += tensor.bytes;
    bundle.ready = std::max(bundle.ready, tensor.ready);
    tail -= tensor.forward;
  }
  for (int index = 0; index < size(); ++index) {
    bundles[index].bytes = round_up(bundles[index].bytes, problem.granule);
    if (bundles[index].bytes > 0) by_readiness.push_back(index);
  }
  std::ranges::stable_sort(by_readiness, {}, [&](int index) { return bundles[index].ready; });
}

Time duration(const Link& link, Kind kind, Bytes bytes) {
  switch (kind) {
    case Kind::kReduceScatter: return link.scatter().of(bytes);
    case Kind::kAllGather: return link.gather().of(bytes);
    case Kind::kAllReduce: return link.whole().of(bytes);
    case Kind::kControl: break;
  }
  return link.control;
}

Time latency(const Link& link, Kind kind) {
  if (kind == Kind::kReduceScatter) return link.scatter().latency;
  return kind == Kind::kAllGather ? link.gather().latency : link.whole().latency;
}

void check(const Problem& problem, const std::vector<int>& bundle_of, const Schedule& schedule) {
  auto require = [](bool holds, const char* fault) {
    if (!holds) fail(Fault::kInvalidArgument, "the plan was made for other tensors or another link: {}", fault);
  };
  require(bundle_of.size() == problem.tensors.size(), "their count differs");
  int bundles = 0;
  for (int bundle : bundle_of) {
    require(bundle >= 0 && bundle <= bundles, "its bundles are not in order of first use");
    bundles = std::max(bundles, bundle + 1);
  }
  std::vector<Bundle> left = Fusion(problem, bundle_of).bundles;
  for (const Block& block : schedule.blocks) {
    require(block.bundle >= 0 && block.bundle < bundles && block.bytes > 0 && block.bytes <= left[block.bundle].bytes,
            "a block lies outside its bundle");
    left[block.bundle].bytes -= block.bytes;
  }
  require(std::ranges::all_of(left, [](const Bundle& rest) { return rest.bytes == 0; }), "its blocks leave bytes out");

  std::vector<std::vector<Kind>> kinds(schedule.blocks.size());
  for (const Operation& operation : schedule.operations) {
    if (operation.kind == Kind::kControl) continue;
    require(operation.block >= 0 && operation.block < std::ssize(kinds), "an operation has no block");
    kinds[operation.block].push_back(operation.kind);
  }
  auto summed = [&](const std::vector<Kind>& done) {
    return (problem.link.all_reduce && done == std::vector{Kind::kAllReduce}) ||
           (problem.link.splits() && done == std::vector{Kind::kReduceScatter, Kind::kAllGather});
  };
  require(std::ranges::all_of(kinds, summed), "a block is not summed by operations that the link has");
  require(std::ranges::count(schedule.operations, Kind::kControl, &Operation::kind) == 1, "it needs one control");
}

}  // namespace sennit::training
