#include "collectives/pipeline/stage.h"

namespace sennit::pipeline {
namespace {

double crossing(const Problem& problem, int cut) {
  if (cut == 0 || cut == problem.layer_count()) return 0;
  return static_cast<double>(problem.layers[cut].boundary) / problem.link_bandwidth;
}

void set_times(const Problem& problem, Stage& stage) {
  const Device& device = problem.devices[stage.slice.stage];
  const std::span<const Layer> layers = stage.slice.of(problem);
  auto waits = [&](size_t index) { return stage.modes[index] == Mode::kSwap && !problem.ideal_swaps; };
  auto swap_time = [&](Bytes bytes) { return bytes == 0 ? 0 : static_cast<double>(bytes) / device.swap_bandwidth; };

  double now = crossing(problem, stage.slice.begin);
  double free_at = 0;  // the path to the host
  for (size_t index = 0; index < layers.size(); ++index) {
    now += device.slowness * layers[index].forward;
    if (!waits(index)) continue;
    now = std::max(now, free_at);
    free_at = now + swap_time(layers[index].saved);
  }
  stage.forward = now;

  free_at = std::max(now, free_at);
  now += crossing(problem, stage.slice.end);
  for (size_t index = layers.size(); index-- > 0;) {
    const Layer& layer = layers[index];
    if (waits(index)) now = free_at = std::max(now, free_at + swap_time(layer.saved));
    now += device.slowness * (layer.backward + (stage.modes[index] == Mode::kRecompute ? layer.forward : 0));
  }
  stage.backward = std::max(now, 2 * swap_time(stage.swapped)) - stage.forward;
}

}  // namespace

Footprint::Footprint(const Problem& problem, const Slice& slice)
    : in_flight_(problem.in_flight(slice.stage)),
      ideal_swaps_(problem.ideal_swaps),
      held_(in_flight_ * problem.layers[slice.begin].boundary) {
  for (const Layer& layer : slice.of(problem)) held_ += layer.weights;
}

Bytes Footprint::held_by(const Layer& layer, Mode mode) {
  if (mode == Mode::kSwap) return 0;
  return mode == Mode::kKeep ? layer.saved : layer.input;
}

void Footprint::add(const Layer& layer, Mode mode) {
  held_ += in_flight_ * held_by(layer, mode);
  if (mode != Mode::kKeep) running_ = std::max(running_, layer.saved);
  if (mode == Mode::kSwap) travelling_ = std::max(travelling_, layer.saved);
}

Stage stage_of(const Problem& problem, const Slice& slice, Modes modes) {
  Stage stage{slice, std::move(modes)};
  Footprint footprint(problem, slice);
  for (int index = 0; index < slice.size(); ++index) {
    const Layer& layer = problem.layers[slice.begin + index];
    footprint.add(layer, stage.modes[index]);
    if (stage.modes[index] == Mode::kSwap) stage.swapped += layer.saved;
  }
  stage.memory = footprint.bytes();
  set_times(problem, stage);
  return stage;
}

}  // namespace sennit::pipeline
