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

// The search for the best beginning of a stage with a given end.
class Beginnings {
 public:
  Beginnings(const Problem& problem, const Row& before, int stage, int end)
      : problem_(problem), before_(before), stage_(stage), end_(end) {}

  const Best& best() const { return best_; }

  void consider(int begin) {
    if (before_[begin].time >= best_.time || is_ruled_out(begin)) return;
    const std::optional<Stage> found = fastest(problem_, {stage_, begin, end_});
    const Best& tried = tried_.emplace_back(Best{found ? found->time() : kInfinity, begin});
    if (double time = std::max(before_[begin].time, tried.time); time < best_.time) best_ = {time, begin};
  }

 private:
  // A stage that has more layers than one that is too slow, and no narrower a boundary, is taken to be too slow as
  // well. A further layer could hide a swap, so this is not applied to the stages that are solved exactly.
  bool is_ruled_out(int begin) const {
    return std::any_of(tried_.begin(), tried_.end(), [&](const Best& tried) {
      return tried.begin == begin ||
             (end_ - begin > kLongestExactStage && begin < tried.begin && tried.time >= best_.time &&
              problem_.layers[begin].boundary >= problem_.layers[tried.begin].boundary);
    });
  }

  const Problem& problem_;
  const Row& before_;
  const int stage_;
  const int end_;
  Best best_;
  std::vector<Best> tried_;  // with the stage's own time
};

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
    Beginnings beginnings(problem, before, stage, end);
    // The bounds are weak under a tight limit, but the answer for one layer fewer is seldom far off.
    if (const int near = row[end - 1].begin; near >= earliest) beginnings.consider(near);
    // The later stages cannot be faster than this, so these need not be.
    const double enough = last ? 0 : (work.back() - work[end]) / later_speed;
    for (const auto& [bound, begin] : bounds) {
      if (beginnings.best().time <= std::max(bound, enough)) break;
      beginnings.consider(begin);
    }
    row[end] = beginnings.best();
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
