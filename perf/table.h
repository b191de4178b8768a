#pragma once

#include <cstdint>
#include <string>

#include "perf/options.h"
#include "perf/results.h"

// The lines of standard output, byte for byte as nccl-tests 2.19.6 lays them out.
namespace sennit::perf::table {

// From the version line to the last device.
std::string header(const Options& options, const Setup& setup);
std::string reduced_size(uint64_t max_bytes);
std::string columns(const Options& options);
std::string row(const Options& options, const Row& row);
std::string footer(const Totals& totals);
std::string memory_usage(int64_t initialization, int64_t buffers, int64_t collectives);

// The last lines. `error` is empty on success.
std::string ending(const std::string& error);

}  // namespace sennit::perf::table
