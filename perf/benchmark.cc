#include "perf/benchmark.h"

#include <unistd.h>

#include <algorithm>
#include <bit>

#include "perf/table.h"
#include "perf/team.h"

namespace sennit::perf {
namespace {

// NCCL_TESTS_MIN_BW is met by this part of it.
constexpr double kBandwidthMargin = 0.9;

std::unique_ptr<Via> make_via(const Options& options, Job& job) {
  switch (options.via.value_or(ViaKind::kEngine)) {
    case ViaKind::kEngine: return make_engine_via(options, job);
    case ViaKind::kNccl: return make_nccl_via(options, job);
    default: return make_table_via(options, job);
  }
}

// The most device memory that a stage of the run took on any process.
class MemoryMeter {
 public:
  MemoryMeter(const Via& via, const Job& job, bool on) : via_(via), job_(job), on_(on), used_(now()) {}

  int64_t end_stage() {
    if (!on_) return 0;
    int64_t before = std::exchange(used_, now());
    return std::ranges::max(Team(job_.world(), 1).gather(0, used_ - before));
  }

 private:
  int64_t now() const { return on_ ? via_.device_memory_used() : 0; }

  const Via& via_;
  const Job& job_;
  bool on_;
  int64_t used_;
};

}  // namespace

Exit Benchmark::run() {
  try {
    prepare();
    return measure();
  } catch (const AgreedFailure& failure) {
    if (report_) report_->fail(failure.what());
    throw;
  } catch (...) {
    job_.end(current_failure());
  }
}

void Benchmark::prepare() {
  job_.compare(shared_terms(options_));
  job_.arrange(options_);
  job_.agree([&] {
    check_against_groups();
    via_ = make_via(options_, job_);
  });
  job_.compare(via_->shared_terms());
  fit_to_via();
  job_.agree([&] { report_ = std::make_unique<Report>(options_, job_.process() == 0); });
  job_.before_end([this](const Failure& failure) { report_->fail(failure.what()); });
  report_->begin(describe());
  fit_into_memory();
}

void Benchmark::fit_to_via() {
  if (!traits(options_.collective).checked_in_place && !via_->exchanges_in_place()) {
    options_.notices.emplace_back("this exchange cannot run in place here, so the in-place columns use two buffers");
  }
  if (wire_is_narrow() && traits(options_.collective).reduces) {
    if (via_->may_narrow()) bound_ = WireBound(job_, options_.via != ViaKind::kNccl);
    options_.notices.push_back(bound_.describe());
  }
  if (via_->has_float8()) return;
  if (std::erase_if(options_.types, [](DataType type) { return type >= DataType::kFloat8E4M3; }) == 0) return;
  constexpr const char* kNeed = "f8e4m3 and f8e5m2 need NCCL 2.24 and compute capability 9.0";
  if (options_.types.empty()) throw AgreedFailure(Exit::kUnavailable, kNeed);
  options_.notices.push_back(text("{}, and are left out", kNeed));
}

void Benchmark::check_against_groups() const {
  auto [fewest, most] = std::ranges::minmax(job_.ranks_in_groups());
  if (options_.root >= fewest) {
    stop(Exit::kUsage, "-r (--root) {} is not a rank; use 0 to {}, or all", options_.root, fewest - 1);
  }
  size_t rows = options_.traffic.matrix.size();
  if (rows == 0) return;
  if (rows < static_cast<size_t>(most)) {
    stop(Exit::kUsage, "NCCL_TESTS_ALLTOALLV_MATRIX_FILE has {} rows, too few for {} ranks", rows, most);
  }
  uint64_t needed = Traffic(options_.traffic, most, 0).largest_total();
  if (needed > options_.max_bytes) {
    stop(Exit::kUsage, "NCCL_TESTS_ALLTOALLV_MATRIX_FILE needs {} bytes; raise -b and -e to that", needed);
  }
}

Setup Benchmark::describe() const {
  int count = options_.ranks_per_process();
  std::string host = host_name();
  std::vector<RankInfo> mine;
  for (int local = 0; local < count; ++local) {
    Device device = via_->device(local);
    mine.push_back({job_.process() * count + local, options_.split.group_of(job_.process()), getpid(), device.index,
                    FixedText<72>(host.substr(0, host.find('.'))), FixedText<16>(device.bus),
                    FixedText<96>(device.name)});
  }
  Setup setup{via_->description(), via_->nccl_version(), std::vector<RankInfo>(mine.size() * job_.processes())};
  Team(job_.world(), 1).all_gather(0, mine.data(), mine.size() * sizeof(RankInfo), setup.ranks.data());
  return setup;
}

void Benchmark::fit_into_memory() {
  uint64_t limit = std::ranges::min(Team(job_.world(), 1).gather(0, via_->memory_per_rank() / 2));
  if (options_.max_bytes <= limit) return;
  if (options_.min_bytes > limit) {
    throw AgreedFailure(Exit::kBadSize,
                        text("-b (--minbytes) {} does not fit in memory; use at most {}", options_.min_bytes, limit));
  }
  options_.max_bytes = limit;
  report_->print(table::reduced_size(limit));
}

bool Benchmark::runs_here() const {
  if (options_.collective != Collective::kHypercube) return true;
  const std::vector<int>& sizes = job_.ranks_in_groups();
  auto odd = std::ranges::find_if(sizes, [](unsigned ranks) { return !std::has_single_bit(ranks); });
  if (odd != sizes.end()) report_->print(text("# nRanks {} is not a power of 2, skipping\n", *odd));
  return odd == sizes.end();
}

Exit Benchmark::measure() {
  MemoryMeter memory(*via_, job_, options_.report_memory != 0);
  via_->connect();
  int64_t initialization = memory.end_stage();

  Team threads(job_.world(), options_.threads);
  sweeps_.resize(options_.threads);
  job_.in_parallel(options_.threads, [&](int thread) {
    sweeps_[thread] = std::make_unique<Sweep>(options_, job_, *via_, bound_, threads, thread, *report_);
  });
  int64_t buffers = memory.end_stage();
  Team(job_.world(), 1).barrier(0);
  job_.limit_waits(options_.timeout);

  std::vector<Sweep::Tally> tallies(options_.threads);
  report_->print(table::columns(options_));
  if (runs_here()) job_.in_parallel(options_.threads, [&](int thread) { tallies[thread] = sweeps_[thread]->run(); });
  int64_t collectives = memory.end_stage();

  Totals totals = total(tallies);
  report_->finish(totals, options_.report_memory != 0 ? table::memory_usage(initialization, buffers, collectives) : "");
  // A launcher may end the job at the first bad status, so nobody leaves before the report is out.
  Team(job_.world(), 1).barrier(0);
  job_.in_parallel(options_.threads, [&](int thread) { sweeps_[thread].reset(); });
  return totals.failed == 0 && totals.fast_enough.value_or(true) ? Exit::kSuccess : Exit::kWrong;
}

Totals Benchmark::total(const std::vector<Sweep::Tally>& tallies) const {
  std::vector<Sweep::Tally> all(tallies.size() * job_.processes());
  Team(job_.world(), 1).all_gather(0, tallies.data(), tallies.size() * sizeof(Sweep::Tally), all.data());
  Totals totals;
  for (const Sweep::Tally& tally : all) totals.failed += tally.failed;
  const Sweep::Tally& printed = all.front();
  if (printed.measurements > 0) {
    totals.bus_bandwidth = printed.bus_bandwidth_sum / static_cast<double>(printed.measurements);
  }
  if (options_.least_bandwidth)
    totals.fast_enough = totals.bus_bandwidth >= kBandwidthMargin * *options_.least_bandwidth;
  return totals;
}

}  // namespace sennit::perf
