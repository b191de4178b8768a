#pragma once

#include <span>
#include <tuple>
#include <vector>

#include "collectives/pipeline/problem.h"

// The time and memory of one stage.
namespace sennit::pipeline {

enum class Mode : char { kKeep = 'K', kRecompute = 'R', kSwap = 'S' };
using Modes = std::vector<Mode>;

// Layers `begin` to `end - 1` on one stage.
struct Slice {
  int stage = 0;
  int begin = 0;
  int end = 0;

  int size() const { return end - begin; }
  std::span<const Layer> of(const Problem& problem) const { return std::span(problem.layers).subspan(begin, size()); }
  bool operator<(const Slice& other) const {
    return std::tie(stage, begin, end) < std::tie(other.stage, other.begin, other.end);
  }
};

// Adds up a stage's memory, layer by layer:
//
//   weights + in flight * (boundary + saved if kept + input if recomputed) + room
//
// The room holds the largest of the layers that are not kept, while it runs, and the largest swapped one on its way.
class Footprint {
 public:
  // Starts with the weights and the boundary.
  Footprint(const Problem& problem, const Slice& slice);

  void add(const Layer& layer, Mode mode);
  // Leaves the room as large as it was.
  void remove(const Layer& layer, Mode mode) { held_ -= in_flight_ * held_by(layer, mode); }
  Bytes bytes() const { return held_ + running_ + (ideal_swaps_ ? 0 : travelling_); }

 private:
  static Bytes held_by(const Layer& layer, Mode mode);

  Bytes in_flight_;
  bool ideal_swaps_;
  Bytes held_;
  Bytes running_ = 0;
  Bytes travelling_ = 0;
};

struct Stage {
  Slice slice;
  Modes modes;
  double forward = 0;  // these two include the waits for swaps and for the neighbour's tensors
  double backward = 0;
  Bytes memory = 0;
  Bytes swapped = 0;

  double time() const { return forward + backward; }
};

// Swaps go one at a time. In forward, a swapped layer waits until the one before it has left. In backward, each is
// fetched from the moment that the one after it starts to run.
Stage stage_of(const Problem& problem, const Slice& slice, Modes modes);

}  // namespace sennit::pipeline
