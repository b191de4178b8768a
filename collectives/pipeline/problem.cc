#include "collectives/pipeline/problem.h"

#include "base/error.h"

namespace sennit::pipeline {
namespace {

constexpr double kLongest = 1e9;
constexpr double kMostBytes = 1e18;

void check_layers(const Problem& problem) {
  double bytes = 0;
  for (int index = 0; index < problem.layer_count(); ++index) {
    const Layer& layer = problem.layers[index];
    for (double time : {layer.forward, layer.backward}) {
      if (!(time >= 0 && time <= kLongest)) {
        fail(Fault::kInvalidArgument, "layer {} takes {} s; use a number from 0 to {:g}", index, time, kLongest);
      }
    }
    for (Bytes size : {layer.saved, layer.input, layer.weights, layer.boundary}) {
      if (size < 0) fail(Fault::kInvalidArgument, "layer {} has a size of {} bytes; use 0 or more", index, size);
      bytes += static_cast<double>(size) * (problem.in_flight(0) + 2);
    }
  }
  if (bytes > kMostBytes) fail(Fault::kInvalidArgument, "the layers may need over {:g} bytes in all", kMostBytes);
}

void check_devices(const Problem& problem) {
  for (int stage = 0; stage < problem.stage_count(); ++stage) {
    const Device& device = problem.devices[stage];
    if (!(device.slowness > 0 && device.slowness <= kLongest)) {
      fail(Fault::kInvalidArgument, "the slowness of stage {} is {}; use a positive number", stage, device.slowness);
    }
    if (!(device.swap_bandwidth == 0 || device.swap_bandwidth >= 1 / kLongest)) {
      fail(Fault::kInvalidArgument, "stage {} swaps {} bytes per second; use 0 or more", stage, device.swap_bandwidth);
    }
  }
  if (!(problem.link_bandwidth >= 1 / kLongest)) {
    fail(Fault::kInvalidArgument, "the link moves {} bytes per second; use a positive number", problem.link_bandwidth);
  }
}

}  // namespace

void check(const Problem& problem) {
  if (problem.devices.empty() || problem.stage_count() > problem.layer_count()) {
    fail(Fault::kInvalidArgument, "{} layers cannot be cut into {} stages; each stage needs a layer",
         problem.layer_count(), problem.stage_count());
  }
  if (problem.microbatches < 1) {
    fail(Fault::kInvalidArgument, "there are {} microbatches; use 1 or more", problem.microbatches);
  }
  check_layers(problem);
  check_devices(problem);
}

}  // namespace sennit::pipeline
