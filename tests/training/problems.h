#pragma once

#include <gtest/gtest.h>

#include <random>

#include "collectives/training/planner.h"

namespace sennit::training {

constexpr Time kSecond = 1'000'000'000;

// Tensors of `units` bytes each, on an in-order link whose all-reduce takes `start` plus one second per byte, and whose
// control is free. Every time is in seconds. No two tensors are of one kind, so none can be fused.
Problem layers(const std::vector<Bytes>& units, const std::vector<Time>& forward, const std::vector<Time>& backward,
               Time start);

Fusion unfused(const Problem& problem);

// Any link and any order of readiness, with empty tensors and free operations among them.
Problem random_problem(std::mt19937_64& random, int most_tensors);

// The same with latencies, and a time on the host for each operation.
Problem with_delays(Problem problem, std::mt19937_64& random);

// Every promise that the executor relies on.
testing::AssertionResult well_formed(const Problem& problem, const Fusion& fusion, const Schedule& schedule);

}  // namespace sennit::training
