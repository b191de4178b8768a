#include "collectives/training/builder.h"

#include <algorithm>

namespace sennit::training {

Builder::Builder(const Problem& problem, const Fusion& fusion)
    : problem_(problem), fusion_(fusion), cut_(fusion.bundles.size()) {}

int Builder::cut(int bundle, Bytes bytes) {
  schedule_.blocks.push_back({bundle, cut_[bundle], bytes});
  cut_[bundle] += bytes;
  return static_cast<int>(schedule_.blocks.size()) - 1;
}

void Builder::reduce(int block, Method method, int priority) {
  bool at_once = method == Method::kWhole && problem_.link.all_reduce;
  add({at_once ? Kind::kAllReduce : Kind::kReduceScatter, block, priority});
  through_last_reduction_ = schedule_.operations.size();
  if (method == Method::kWhole && !at_once) gather(block, priority);
}

void Builder::add(const Operation& operation) {
  const Block& moved = block(operation.block);
  Time start = std::max(now_, fusion_.bundles[moved.bundle].ready);
  now_ = start + duration(problem_.link, operation.kind, moved.bytes);
  schedule_.operations.push_back(operation);
  if (start < fusion_.backward) started_in_backward_ = schedule_.operations.size();
}

Schedule Builder::finish() && {
  size_t position = problem_.needs_norms ? through_last_reduction_ : started_in_backward_;
  if (problem_.link.preemptive) position = schedule_.operations.size();
  schedule_.operations.insert(schedule_.operations.begin() + static_cast<ptrdiff_t>(position), Operation{});
  return std::move(schedule_);
}

}  // namespace sennit::training
