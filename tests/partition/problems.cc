#include "tests/partition/problems.h"

namespace sennit::pipeline {

Problem random_problem(std::mt19937& dice, int layers, int stages) {
  auto roll = [&](int least, int most) { return least + static_cast<int>(dice() % (most - least + 1)); };
  Problem problem;
  for (int index = 0; index < layers; ++index) {
    const double forward = roll(1, 9);
    Layer layer{forward, forward * roll(10, 30) / 10, roll(1, 60), roll(1, 12), roll(0, 20), roll(0, 6)};
    if (roll(0, 9) == 0) layer.backward = static_cast<double>(layer.saved = 0);
    problem.layers.push_back(layer);
  }
  const double bandwidth = roll(0, 3) == 0 ? 0 : roll(1, 12);
  for (int stage = 0; stage < stages; ++stage) problem.devices.push_back({kUnlimited, roll(4, 6) / 4.0, bandwidth});
  problem.microbatches = roll(1, 4 * stages);
  problem.link_bandwidth = roll(0, 1) == 0 ? kInfinity : roll(1, 8);
  return problem;
}

void limit_memory(Problem& problem, Bytes memory) {
  for (Device& device : problem.devices) device.memory = memory;
}

void limit_memory_at_random(Problem& problem, std::mt19937& dice) {
  const Bytes least = least_memory(problem);
  Bytes most = least;
  for (const Stage& stage : plan(problem).stages) most = std::max(most, stage.memory);
  limit_memory(problem, least + static_cast<Bytes>(dice() % (most - least + 1)));
}

std::vector<Cuts> all_cuts(const Problem& problem) {
  std::vector<Cuts> all;
  for (uint32_t chosen = 0; chosen < 1U << (problem.layer_count() - 1); ++chosen) {
    Cuts cuts = {0};
    for (int layer = 1; layer < problem.layer_count(); ++layer) {
      if ((chosen >> (layer - 1) & 1) != 0) cuts.push_back(layer);
    }
    cuts.push_back(problem.layer_count());
    if (cuts.size() == problem.devices.size() + 1) all.push_back(cuts);
  }
  return all;
}

void for_all_modes(const Problem& problem, const Slice& slice, const std::function<void(const Stage&)>& visit) {
  const int kinds = problem.devices[slice.stage].swap_bandwidth > 0 ? 3 : 2;
  int count = 1;
  for (int layer = 0; layer < slice.size(); ++layer) count *= kinds;
  for (int number = 0; number < count; ++number) {
    Modes modes;
    for (int rest = number; std::ssize(modes) < slice.size(); rest /= kinds) {
      modes.push_back(static_cast<Mode>("KRS"[rest % kinds]));
    }
    visit(stage_of(problem, slice, modes));
  }
}

Modes modes_from(std::string_view letters) {
  Modes modes;
  for (char letter : letters) modes.push_back(static_cast<Mode>(letter));
  return modes;
}

std::string letters_of(const Modes& modes) {
  std::string letters;
  for (Mode mode : modes) letters += static_cast<char>(mode);
  return letters;
}

double slowest_stage(const Plan& plan) {
  double slowest = 0;
  for (const Stage& stage : plan.stages) slowest = std::max(slowest, stage.time());
  return slowest;
}

}  // namespace sennit::pipeline
