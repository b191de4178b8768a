#include "collectives/pipeline/modes.h"

#include <array>
#include <numeric>

namespace sennit::pipeline {
namespace {

constexpr double kSameTime = 1e-9;  // as a share; sums in another order differ by less
// How long a swapped layer may wait for the one before it, in its own forward times. Each is tried.
constexpr std::array kPatiences = {0.0, 0.25, 0.5, 1.0, 4.0};
constexpr int64_t kEffortToImprove = 500'000;  // layers scored; a few milliseconds

template <class Key>
std::vector<int> ascending(std::span<const Layer> layers, const Key& key) {
  std::vector<int> order(layers.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int a, int b) { return std::pair(key(layers[a]), a) < std::pair(key(layers[b]), b); });
  return order;
}

double time_per_byte_freed(const Layer& layer) {
  return layer.saved > layer.input ? layer.forward / static_cast<double>(layer.saved - layer.input) : kInfinity;
}

class Search {
 public:
  Search(const Problem& problem, Stage all_kept, Stage fitting)
      : problem_(problem),
        slice_(all_kept.slice),
        device_(problem.devices[slice_.stage]),
        layers_(slice_.of(problem)),
        by_price_(ascending(layers_, time_per_byte_freed)),
        all_kept_(std::move(all_kept)),
        best_(std::move(fitting)) {}

  Stage run() && {
    complete(best_.modes);
    complete(all_kept_.modes);
    if (device_.swap_bandwidth > 0) {
      for (double patience : kPatiences) complete(paced_swaps(patience));
    }
    if (slice_.size() <= kLongestExactStage) {
      Modes modes = all_kept_.modes;
      enumerate(modes, 0, Footprint(problem_, slice_), all_kept_.time(), 0);
    }
    return std::move(best_);
  }

 private:
  bool beats_best(double time, Bytes swapped) const {
    return time < best_.time() * (swapped < best_.swapped ? 1 + kSameTime : 1 - kSameTime);
  }

  void consider(Modes modes) {
    Stage stage = stage_of(problem_, slice_, std::move(modes));
    if (beats_best(stage.time(), stage.swapped)) best_ = std::move(stage);
  }

  Modes paced_swaps(double patience) const {
    Modes modes = all_kept_.modes;
    double now = 0;
    double free_at = 0;
    double work_left = all_kept_.forward;
    for (size_t index = 0; index < layers_.size(); ++index) {
      const double forward = device_.slowness * layers_[index].forward;
      const double swap = static_cast<double>(layers_[index].saved) / device_.swap_bandwidth;
      now += forward;
      work_left -= forward;
      if (swap == 0 || free_at - now > patience * forward || swap > (1 + patience) * work_left) continue;
      modes[index] = Mode::kSwap;
      now = std::max(now, free_at);
      free_at = now + swap;
    }
    return modes;
  }

  // Recomputes kept layers until the stage fits, and then keeps whatever there is still room for.
  void complete(Modes modes) {
    Footprint footprint(problem_, slice_);
    for (size_t index = 0; index < layers_.size(); ++index) footprint.add(layers_[index], modes[index]);
    auto with = [&](int index, Mode mode) {
      Footprint changed = footprint;
      changed.remove(layers_[index], modes[index]);
      changed.add(layers_[index], mode);
      return changed;
    };
    for (int index : by_price_) {
      if (footprint.bytes() <= device_.memory) break;
      if (modes[index] != Mode::kKeep || layers_[index].saved <= layers_[index].input) continue;
      footprint = with(index, Mode::kRecompute);
      modes[index] = Mode::kRecompute;
    }
    if (footprint.bytes() > device_.memory) return;
    for (Mode mode : {Mode::kRecompute, Mode::kSwap}) {
      for (auto index = by_price_.rbegin(); index != by_price_.rend(); ++index) {
        if (modes[*index] != mode || with(*index, Mode::kKeep).bytes() > device_.memory) continue;
        footprint = with(*index, Mode::kKeep);
        modes[*index] = Mode::kKeep;
      }
    }
    consider(std::move(modes));
  }

  // `time` leaves out the waits for swaps. No later layer can lower it, `footprint` or `swapped`.
  void enumerate(Modes& modes, size_t index, const Footprint& footprint, double time, Bytes swapped) {
    const double swapping = swapped == 0 ? 0 : 2 * static_cast<double>(swapped) / device_.swap_bandwidth;
    if (footprint.bytes() > device_.memory || !beats_best(std::max(time, swapping), swapped)) return;
    if (index == layers_.size()) return consider(modes);
    const Layer& layer = layers_[index];
    auto descend = [&](Mode mode, double more_time, Bytes more_swapped) {
      Footprint larger = footprint;
      larger.add(layer, modes[index] = mode);
      enumerate(modes, index + 1, larger, time + more_time, swapped + more_swapped);
    };
    descend(Mode::kKeep, 0, 0);
    if (layer.saved > 0 && device_.swap_bandwidth > 0) descend(Mode::kSwap, 0, layer.saved);
    if (layer.saved > layer.input) descend(Mode::kRecompute, device_.slowness * layer.forward, 0);
  }

  const Problem& problem_;
  const Slice slice_;
  const Device& device_;
  const std::span<const Layer> layers_;
  const std::vector<int> by_price_;
  const Stage all_kept_;
  Stage best_;
};

}  // namespace

// The room depends only on the largest layers that use it. So in order of size, the leanest modes swap the first
// layers, recompute the next wherever that frees something, and keep the rest. One pass finds both borders.
Stage leanest(const Problem& problem, const Slice& slice) {
  const std::span<const Layer> layers = slice.of(problem);
  const std::vector<int> order = ascending(layers, [](const Layer& layer) { return layer.saved; });
  const Bytes in_flight = problem.in_flight(slice.stage);
  const bool swaps = problem.devices[slice.stage].swap_bandwidth > 0;

  // Against keeping all: what recomputing the first layers frees, and what swapping some of them frees besides.
  Bytes by_recomputing = 0;
  Bytes by_swapping_all = 0;
  Bytes by_swapping = 0;
  size_t swapped = 0;
  Bytes most_freed = 0;
  std::pair<size_t, size_t> borders;
  for (size_t count = 1; count <= order.size(); ++count) {
    const Layer& layer = layers[order[count - 1]];
    const Bytes held = std::min(layer.saved, layer.input);
    by_recomputing += in_flight * (layer.saved - held);
    by_swapping_all += in_flight * held;
    if (Bytes freed = by_swapping_all - (problem.ideal_swaps ? 0 : layer.saved); swaps && freed > by_swapping) {
      by_swapping = freed;
      swapped = count;
    }
    if (Bytes freed = by_recomputing + by_swapping - layer.saved; freed > most_freed) {
      most_freed = freed;
      borders = {swapped, count};
    }
  }

  Modes modes(layers.size(), Mode::kKeep);
  for (size_t place = 0; place < borders.second; ++place) {
    const Layer& layer = layers[order[place]];
    if (place < borders.first && layer.saved > 0) modes[order[place]] = Mode::kSwap;
    if (place >= borders.first && layer.saved > layer.input) modes[order[place]] = Mode::kRecompute;
  }
  return stage_of(problem, slice, std::move(modes));
}

std::optional<Stage> fastest(const Problem& problem, const Slice& slice) {
  const Bytes memory = problem.devices[slice.stage].memory;
  Stage all_kept = stage_of(problem, slice, Modes(slice.size(), Mode::kKeep));
  if (all_kept.memory <= memory) return all_kept;
  Stage lean = leanest(problem, slice);
  if (lean.memory > memory) return std::nullopt;
  return Search(problem, std::move(all_kept), std::move(lean)).run();
}

Stage improved(const Problem& problem, Stage stage) {
  const Device& device = problem.devices[stage.slice.stage];
  Modes choices = {Mode::kKeep, Mode::kRecompute};
  if (device.swap_bandwidth > 0) choices.push_back(Mode::kSwap);
  const int size = stage.slice.size();
  int64_t effort = 0;
  auto try_pair = [&](int first, int second) {
    for (Mode first_mode : choices) {
      for (Mode second_mode : choices) {
        if (first_mode == stage.modes[first] || second_mode == stage.modes[second]) continue;
        Modes modes = stage.modes;
        modes[first] = first_mode;
        modes[second] = second_mode;
        Stage changed = stage_of(problem, stage.slice, std::move(modes));
        effort += size;
        if (changed.memory <= device.memory && changed.time() < stage.time() * (1 - kSameTime)) {
          stage = std::move(changed);
        }
      }
    }
  };
  for (double before = kInfinity; stage.time() < before;) {
    before = stage.time();
    for (int distance = 0; distance < size && effort < kEffortToImprove; ++distance) {
      for (int first = 0; first + distance < size; ++first) try_pair(first, first + distance);
    }
  }
  return stage;
}

}  // namespace sennit::pipeline
