#pragma once

#include <span>

#include "bench/programs/sweep.h"

namespace sennit::bench {

// Runs one checked operation of each size. Then every rank prints a line of JSON: when it was done, on the clock that
// all processes share, the CPU time that it has used, and the sockets and memory that it holds.
void report_start_up(Place place, Contender& contender, std::span<const uint64_t> sizes);

}  // namespace sennit::bench
