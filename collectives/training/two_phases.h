#pragma once

#include <vector>

#include "collectives/training/schedule.h"

namespace sennit::training {

// Unequal blocks for an in-order link, worked out backwards from the time at which forward is to start.
//
// The early phase runs in order of readiness and must end by that time. The late phase runs under forward, in order of
// use, and must never hold it up. A bundle goes early, or late, or its reduce-scatter early and its all-gather late. It
// is cut only if none of these fits, and then once. Bisection finds the earliest start for which every bundle fits.
// Unlike US-Byte this sees forward's deadlines, so it pays for few cuts, and it can keep every reduction early for the
// sake of norms.
//
// Returns a few schedules, which differ in what they try first and in how tight they are.
std::vector<Schedule> in_two_phases(const Problem& problem, const Fusion& fusion);

}  // namespace sennit::training
