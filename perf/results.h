#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "perf/collective.h"
#include "perf/job.h"

// What a run finds, as both reports show it. Times are in seconds.
namespace sennit::perf {

struct RankInfo {
  int rank = 0;
  int group = 0;
  int pid = 0;
  int device = 0;
  FixedText<72> host;
  FixedText<16> bus;
  FixedText<96> device_name;
};

struct Setup {
  std::string via_description;
  int nccl_version = 0;
  std::vector<RankInfo> ranks;
};

struct IterationTimes {
  std::vector<std::vector<double>> by_process;
  std::vector<double> slowest;  // of all processes, for every iteration; the figures below leave out the skipped ones
  double least = 0;
  double most = 0;
  double mean = 0;
  double median = 0;
  double p95 = 0;
  double p99 = 0;
  double deviation = 0;
  double variation_percent = 0;
};

IterationTimes summarize(std::vector<std::vector<double>> by_process, int skipped);

struct Measurement {
  double seconds = 0;
  double issuing_seconds = 0;
  Bandwidth bandwidth;
  std::optional<uint64_t> wrong;
  std::optional<IterationTimes> iterations;
};

struct Row {
  uint64_t size = 0;
  uint64_t count = 0;
  std::string_view type;
  std::string_view op;
  int root = -1;
  std::array<Measurement, 2> placements;  // out of place, then in place
};

struct Totals {
  uint64_t failed = 0;  // measurements with wrong data, counted per thread
  double bus_bandwidth = 0;
  std::optional<bool> fast_enough;
};

// The local time, as YYYY-MM-DD HH:MM:SS.
std::string timestamp();

}  // namespace sennit::perf
