#include "collectives/training/problem.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace sennit::training {
namespace {

// Both leave room for the searches to add a few such sums together.
constexpr double kMostBytes = 0x1p60;
constexpr double kLongest = 1e18;

// No search makes more operations than this.
double most_operations(size_t tensors) { return 8.0 * static_cast<double>(tensors) + 8192; }

void check_cost(const std::optional<Cost>& cost, const char* name) {
  if (cost && (cost->start < 0 || !std::isfinite(cost->per_byte) || cost->per_byte < 0)) {
    fail(Fault::kInvalidArgument, "the cost of {} is {} ns plus {} ns per byte; both must be finite, and 0 or more",
         name, cost->start, cost->per_byte);
  }
  if (cost && cost->latency < 0) {
    fail(Fault::kInvalidArgument, "the latency of {} is {} ns; use 0 or more", name, cost->latency);
  }
}

void check_link(const Link& link) {
  if (!link.all_reduce && !link.splits()) {
    fail(Fault::kInvalidArgument,
         "the link cannot sum; give a cost for all_reduce, or for reduce_scatter and all_gather");
  }
  check_cost(link.reduce_scatter, "reduce_scatter");
  check_cost(link.all_gather, "all_gather");
  check_cost(link.all_reduce, "all_reduce");
  if (link.control < 0) fail(Fault::kInvalidArgument, "control takes {} ns; use 0 or more", link.control);
  if (link.host < 0) fail(Fault::kInvalidArgument, "an operation takes the host {} ns; use 0 or more", link.host);
}

}  // namespace

Time Cost::transfer(Bytes bytes) const { return std::llround(per_byte * static_cast<double>(bytes)); }

Bytes Cost::moved_in(Time time, Bytes limit) const {
  if (time < 0) return 0;
  if (transfer(limit) <= time) return limit;
  return std::min(limit, static_cast<Bytes>(static_cast<double>(time) / per_byte));
}

void check(const Problem& problem) {
  const Link& link = problem.link;
  check_link(link);
  if (problem.granule < 1) fail(Fault::kInvalidArgument, "the granule is {} bytes; use 1 or more", problem.granule);
  if (problem.gap < 0) fail(Fault::kInvalidArgument, "the gap is {} ns; use 0 or more", problem.gap);

  double bytes = problem.granule;
  double backward = 0;
  double time = static_cast<double>(problem.gap) + static_cast<double>(link.control);
  for (size_t index = 0; index < problem.tensors.size(); ++index) {
    const Tensor& tensor = problem.tensors[index];
    if (tensor.bytes < 0 || tensor.ready < 0 || tensor.forward < 0) {
      fail(Fault::kInvalidArgument, "tensor {} has {} bytes, ready {} ns and forward {} ns; each must be 0 or more",
           index, tensor.bytes, tensor.ready, tensor.forward);
    }
    bytes += static_cast<double>(tensor.bytes) + static_cast<double>(problem.granule);
    backward = std::max<double>(backward, tensor.ready);
    time += tensor.forward;
  }
  if (bytes > kMostBytes) {
    fail(Fault::kInvalidArgument, "the tensors and their padding come to {:.3g} bytes; the planner takes 2^60", bytes);
  }
  const double operations = most_operations(problem.tensors.size());
  time += link.host * operations;
  for (const auto& cost : {link.reduce_scatter, link.all_gather, link.all_reduce}) {
    if (cost) time += cost->per_byte * bytes + cost->start * operations + cost->latency * operations;
  }
  if (time + backward > kLongest) {
    fail(Fault::kInvalidArgument, "a step could take {:.3g} s, too long to plan; check the units of times and costs",
         (time + backward) / 1e9);
  }
}

}  // namespace sennit::training
