#pragma once

#include <optional>

#include "collectives/pipeline/stage.h"

// Which layers of one stage to keep, recompute and swap.
namespace sennit::pipeline {

constexpr int kLongestExactStage = 8;

// The modes that need least memory, whatever their time. Exact at any length.
Stage leanest(const Problem& problem, const Slice& slice);

// The fastest modes that fit the stage's device, and of those the ones that swap least. None if nothing fits.
// A stage beyond kLongestExactStage swaps what stays hidden, and recomputes what frees most memory for its time.
std::optional<Stage> fastest(const Problem& problem, const Slice& slice);

// Changes the modes of one or two layers at a time, while that makes a stage that fits faster. It takes too long for
// any but the chosen stages.
Stage improved(const Problem& problem, Stage stage);

}  // namespace sennit::pipeline
