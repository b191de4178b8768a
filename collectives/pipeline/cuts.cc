#include "collectives/pipeline/cuts.h"

#include "collectives/pipeline/modes.h"

namespace sennit::pipeline {
namespace {

// The least memory but for the boundary, which makes it grow with the slice at either end.
Bytes least_within(const Problem& problem, const Slice& slice) {
  return leanest(problem, slice).memory - problem.in_flight(slice.stage) * problem.layers[slice.begin].boundary;
}

// Each later stage needs a layer.
int last_end(const Problem& problem, int stage) { return problem.layer_count() - (problem.stage_count() - 1 - stage); }

// In the time of a device of slowness 1. Element i is for the first i layers.
std::vector<double> work_before(const Problem& problem) {
  std::vector<double> sums = {0};
  for (const Layer& layer : problem.layers) sums.push_back(sums.back() + layer.forward + layer.backward);
  return sums;
}

double speed_after(const Problem& problem, int stage) {
  double speed = 0;
  for (int later = stage + 1; later < problem.stage_count(); ++later) speed += 1 / problem.devices[later].slowness;
  return speed;
}

struct Best {
  double time = kInfinity;
  int begin = 0;
};
using Row = std::vector<Best>;  // by the end of the row's stage

Row next_row(const Problem& problem, int stage, const Row& before, const std::vector<double>& work) {
  const Device& device = problem.devices[stage];
  const double later_speed = speed_after(problem, stage);
  const bool last = stage + 1 == problem.stage_count();
  Row row(before.size());
  std::vector<std::pair<double, int>> bounds;
  int earliest = stage;
  for (int end = last ? problem.layer_count() : stage + 1; end <= last_end(problem, stage); ++end) {
    if (device.memory != kUnlimited) {
      while (earliest < end && least_within(problem, {stage, earliest, end}) > device.memory) ++earliest;
    }
    bounds.clear();
    for (int begin = earliest; begin < end; ++begin) {
      if (before[begin].time == kInfinity) continue;
      bounds.emplace_back(std::max(before[begin].time, device.slowness * (work[end] - work[begin])), begin);
    }
    std::sort(bounds.begin(), bounds.end());
    // The later stages cannot be faster than this, so these need not be.
    const double enough = last ? 0 : (work.back() - work[end]) / later_speed;
    for (const auto& [bound, begin] : bounds) {
      if (row[end].time <= std::max(bound, enough)) break;
      const std::optional<Stage> found = fastest(problem, {stage, begin, end});
      const double time = found ? std::max(before[begin].time, found->time()) : kInfinity;
      if (time < row[end].time) row[end] = {time, begin};
    }
  }
  return row;
}

}  // namespace

std::optional<Cuts> balanced_cuts(const Problem& problem) {
  const std::vector<double> work = work_before(problem);
  std::vector<Row> rows = {Row(work.size())};
  rows[0][0].time = 0;
  for (int stage = 0; stage < problem.stage_count(); ++stage) {
    rows.push_back(next_row(problem, stage, rows.back(), work));
  }
  if (rows.back().back().time == kInfinity) return std::nullopt;
  Cuts cuts(rows.size(), problem.layer_count());
  for (size_t index = cuts.size() - 1; index > 0; --index) cuts[index - 1] = rows[index][cuts[index]].begin;
  return cuts;
}

Bytes least_memory(const Problem& problem) {
  std::vector<Bytes> before(problem.layers.size() + 1, kUnlimited);
  before[0] = 0;
  for (int stage = 0; stage < problem.stage_count(); ++stage) {
    std::vector<Bytes> row(before.size(), kUnlimited);
    for (int end = stage + 1; end <= last_end(problem, stage); ++end) {
      for (int begin = end - 1; begin >= stage; --begin) {
        if (before[begin] >= row[end]) continue;
        const Bytes within = least_within(problem, {stage, begin, end});
        if (within >= row[end]) break;
        const Bytes memory = within + problem.in_flight(stage) * problem.layers[begin].boundary;
        row[end] = std::min(row[end], std::max(before[begin], memory));
      }
    }
    before = std::move(row);
  }
  return before.back();
}

}  // namespace sennit::pipeline
