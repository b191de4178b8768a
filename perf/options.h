#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "perf/collective.h"
#include "perf/traffic.h"

namespace sennit::perf {

enum class ViaKind : uint8_t { kEngine, kCollNet, kRing, kNccl };
std::string_view via_name(ViaKind via);

enum class Buffers : uint8_t { kHost, kDevice };

// The values of -z, -a and -R.
enum Blocking : uint8_t { kNonBlocking, kWaitAndBarrier, kWaitOnly, kWaitPerIteration };
enum Average : uint8_t { kFirstRank, kMean, kMinimum, kMaximum };
enum Registration : uint8_t { kUnregistered, kRegistered, kSymmetric };

inline constexpr int kEveryRoot = -1;

// NCCL_TESTS_SPLIT: how a process's number gives its group.
struct Split {
  char operation = '&';
  int operand = 0;

  int group_of(int process) const;
};

// The table in options.cc documents each flag.
struct Options {
  Collective collective = Collective::kAllReduce;
  std::vector<std::string> arguments;
  bool help = false;
  int local_ranks = 0;  // 0: a launcher starts the processes
  std::optional<ViaKind> via;
  std::optional<Buffers> buffers;

  int threads = 1;
  int ranks_per_thread = 1;
  uint64_t min_bytes = uint64_t{32} << 20;
  uint64_t max_bytes = uint64_t{32} << 20;
  uint64_t step_bytes = uint64_t{1} << 20;
  int step_factor = 1;
  int iterations = 20;
  int warmups = 1;
  int aggregated = 1;
  int cycles = 1;
  int checks = 1;
  int parallel_init = 0;
  std::vector<Op> ops = {Op::kSum};
  std::vector<DataType> types = {DataType::kFloat32};
  int root = 0;
  int blocking = kNonBlocking;
  int average = kMean;
  int report_cpu_time = 0;
  int per_iteration = 0;
  int skipped_iterations = 0;
  int timeout = 0;
  int unalign = 0;
  int timestamps = 0;
  std::string json_path;
  int registration = kUnregistered;
  int null_stream = 0;
  int graph_launches = 0;
  int report_memory = 0;
  int cta_policy = -1;
  int device_implementation = 0;
  int device_ctas = 16;

  std::optional<int> first_device;
  std::optional<double> least_bandwidth;
  Split split;
  TrafficRule traffic;

  // What was asked for and has no effect. The header shows these.
  std::vector<std::string> notices;

  int ranks_per_process() const { return threads * ranks_per_thread; }
};

// Reads the flags and the NCCL_TESTS_ variables. Throws a Failure that names what is wrong.
Options read_options(Collective collective, std::span<char*> arguments);

// Fixes the path and the buffers' place, and turns off what has no meaning there or with the other flags, leaving a
// notice for each.
void settle_options(Options& options, ViaKind via);

// Everything that must be equal on all ranks, as "name value" in a fixed order.
std::vector<std::string> shared_terms(const Options& options);

std::string usage(const Options& options);

}  // namespace sennit::perf
