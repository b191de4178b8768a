#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

// What the pipeline planner is given. Times are in seconds, and all but the weights are for one microbatch.
namespace sennit::pipeline {

using Bytes = int64_t;

constexpr Bytes kUnlimited = std::numeric_limits<Bytes>::max();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Layer {
  double forward = 0;
  double backward = 0;
  Bytes saved = 0;     // by forward for backward
  Bytes input = 0;     // what recomputing holds in place of that
  Bytes weights = 0;   // with gradients and optimizer state
  Bytes boundary = 0;  // what crosses a cut before this layer; the stage holds it until backward
};

// What runs one stage.
struct Device {
  Bytes memory = kUnlimited;
  double slowness = 1;        // multiplies the layers' times
  double swap_bandwidth = 0;  // bytes per second; 0 if it cannot swap
};

struct Problem {
  std::vector<Layer> layers;
  std::vector<Device> devices;
  int microbatches = 1;
  double link_bandwidth = kInfinity;  // bytes per second between neighbours
  bool ideal_swaps = false;           // they hide behind any of the stage's work, and take no room on their way

  int layer_count() const { return static_cast<int>(layers.size()); }
  int stage_count() const { return static_cast<int>(devices.size()); }
  // The microbatches that 1F1B has between forward and backward on a stage.
  int in_flight(int stage) const { return std::min(microbatches, stage_count() - stage); }
};

// Throws unless the problem can be planned with no sum overflowing. All else in this folder assumes that it can.
void check(const Problem& problem);

}  // namespace sennit::pipeline
