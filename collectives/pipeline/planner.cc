#include "collectives/pipeline/planner.h"

#include <map>

#include "base/error.h"
#include "collectives/pipeline/modes.h"
#include "collectives/pipeline/timeline.h"

namespace sennit::pipeline {
namespace {

constexpr double kLeastGain = 1e-9;  // as a share; sums in another order differ by less
constexpr double kMostCutsTried = 500;
constexpr int kMostCutsShifted = 8;
// Scoring takes time by the square of the stages. This many squares are about a tenth of a second.
constexpr int64_t kEffort = 4'000'000;

Plan plan_of(const Problem& problem, std::vector<Stage> stages) {
  std::vector<Passes> passes;
  passes.reserve(stages.size());
  for (const Stage& stage : stages) passes.push_back({stage.forward, stage.backward});
  return {std::move(stages), step_time(passes, problem.microbatches)};
}

double count_cuts(const Problem& problem) {
  double count = 1;
  for (int cut = 1; cut < problem.stage_count(); ++cut) count = count * (problem.layer_count() - cut) / cut;
  return count;
}

class Shifter {
 public:
  Shifter(const Problem& problem, Cuts cuts) : problem_(problem), cuts_(std::move(cuts)), step_(step_under(cuts_)) {}

  Plan run() {
    if (count_cuts(problem_) <= kMostCutsTried) {
      Cuts cuts = cuts_;
      try_all(cuts, 1);
    } else {
      while (shift_all()) {
      }
    }
    std::vector<Stage> stages;
    stages.reserve(problem_.devices.size());
    for (int stage = 0; stage < problem_.stage_count(); ++stage) {
      stages.push_back(improved(problem_, *stage_under(cuts_, stage)));
    }
    return plan_of(problem_, std::move(stages));
  }

 private:
  // Null if it is empty or does not fit.
  const Stage* stage_under(const Cuts& cuts, int stage) {
    const Slice slice{stage, cuts[stage], cuts[stage + 1]};
    if (slice.size() < 1) return nullptr;
    auto [entry, is_new] = known_.try_emplace(slice);
    std::optional<Stage>& found = entry->second;
    if (is_new) found = fastest(problem_, slice);
    return found ? &*found : nullptr;
  }

  double step_under(const Cuts& cuts) {
    effort_ += int64_t{problem_.stage_count()} * problem_.stage_count();
    std::vector<Passes> passes;
    for (int index = 0; index < problem_.stage_count(); ++index) {
      const Stage* stage = stage_under(cuts, index);
      if (stage == nullptr) return kInfinity;
      passes.push_back({stage->forward, stage->backward});
    }
    return step_time(passes, problem_.microbatches);
  }

  void consider(const Cuts& cuts) {
    if (double step = step_under(cuts); step < step_ * (1 - kLeastGain)) {
      step_ = step;
      cuts_ = cuts;
    }
  }

  void try_all(Cuts& cuts, int index) {
    if (index == problem_.stage_count()) return consider(cuts);
    const int latest = problem_.layer_count() - (problem_.stage_count() - index);
    for (cuts[index] = cuts[index - 1] + 1; cuts[index] <= latest; ++cuts[index]) try_all(cuts, index + 1);
  }

  // Shifting neighbouring cuts together hands one layer's worth of work past the stages between them.
  bool shift_all() {
    const double before = step_;
    for (int first = 1; first < problem_.stage_count() && effort_ < kEffort; ++first) {
      for (int direction : {-1, 1}) {
        Cuts cuts = cuts_;
        for (int last = first; last < std::min(problem_.stage_count(), first + kMostCutsShifted); ++last) {
          cuts[last] += direction;
          consider(cuts);
        }
      }
    }
    return step_ < before;
  }

  const Problem& problem_;
  std::map<Slice, std::optional<Stage>> known_;
  int64_t effort_ = 0;
  Cuts cuts_;
  double step_;
};

[[noreturn]] void refuse(const Problem& problem) {
  Bytes limit = kUnlimited;
  for (const Device& device : problem.devices) limit = std::min(limit, device.memory);
  fail(Fault::kInvalidArgument,
       "no plan fits a memory limit of {} bytes; the least that would do is {} bytes. Raise the limit, or use more "
       "stages or smaller microbatches",
       limit, least_memory(problem));
}

}  // namespace

Plan plan(const Problem& problem) {
  check(problem);
  std::optional<Cuts> cuts = balanced_cuts(problem);
  if (!cuts) refuse(problem);
  return Shifter(problem, std::move(*cuts)).run();
}

Plan assess(const Problem& problem, const Cuts& cuts, const Modes& modes) {
  check(problem);
  if (cuts.size() != problem.devices.size() + 1 || cuts.front() != 0 || cuts.back() != problem.layer_count() ||
      std::adjacent_find(cuts.begin(), cuts.end(), std::greater_equal()) != cuts.end()) {
    fail(Fault::kInvalidArgument, "the cuts must give each of the {} stages some of the {} layers, in order",
         problem.stage_count(), problem.layer_count());
  }
  auto is_mode = [](Mode mode) { return mode == Mode::kKeep || mode == Mode::kRecompute || mode == Mode::kSwap; };
  if (modes.size() != problem.layers.size() || !std::all_of(modes.begin(), modes.end(), is_mode)) {
    fail(Fault::kInvalidArgument, "each of the {} layers needs a mode: K, R or S", problem.layer_count());
  }
  std::vector<Stage> stages;
  for (int stage = 0; stage < problem.stage_count(); ++stage) {
    const Slice slice{stage, cuts[stage], cuts[stage + 1]};
    Modes own(modes.begin() + slice.begin, modes.begin() + slice.end);
    if (problem.devices[stage].swap_bandwidth == 0 && std::count(own.begin(), own.end(), Mode::kSwap) > 0) {
      fail(Fault::kInvalidArgument, "stage {} cannot swap; keep or recompute its layers", stage);
    }
    stages.push_back(stage_of(problem, slice, std::move(own)));
  }
  return plan_of(problem, std::move(stages));
}

}  // namespace sennit::pipeline
