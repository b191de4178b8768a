#pragma once

#include <string_view>

#include "tests/simulation/job.h"

namespace sennit::test::simulation {

inline constexpr std::string_view kReasonToAbort = "the program says so";

// One rank's life, from its engine's start to its end. After an error it goes on with its other groups.
void play_rank(Job& job, int rank);

}  // namespace sennit::test::simulation
