#include "collectives/training/schedule.h"

#include <algorithm>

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

}  // namespace sennit::training
