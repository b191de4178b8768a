#include "perf/sweep.h"

#include <algorithm>
#include <numeric>

namespace sennit::perf {
namespace {

constexpr uint64_t kLargestElement = 8;

uint64_t buffer_bytes(const Options& options) { return options.max_bytes + options.unalign * kLargestElement; }

// The size after this one, or 0 past the end.
uint64_t next_size(const Options& options, uint64_t size) {
  if (options.step_factor > 1) return size <= options.max_bytes / options.step_factor ? size * options.step_factor : 0;
  return options.step_bytes <= options.max_bytes - size ? size + options.step_bytes : 0;
}

std::vector<int> roots_of(const Options& options, const Job& job) {
  if (!traits(options.collective).rooted) return {-1};
  if (options.root != kEveryRoot) return {options.root};
  std::vector<int> roots(std::ranges::min(job.ranks_in_groups()));
  std::iota(roots.begin(), roots.end(), 0);
  return roots;
}

}  // namespace

Sweep::Sweep(const Options& options, const Job& job, Via& via, WireBound bound, Team& threads, int thread,
             Report& report)
    : options_(options),
      job_(job),
      bound_(bound),
      threads_(threads),
      thread_(thread),
      report_(report),
      exchanges_in_place_(via.exchanges_in_place()),
      lane_(via.open_lane(thread)),
      checker_(*lane_) {
  for (int slot = 0; slot < options.ranks_per_thread; ++slot) {
    buffers_.push_back({lane_->allocate(slot, buffer_bytes(options)), lane_->allocate(slot, buffer_bytes(options))});
    int rank = job.first_rank() + thread * options.ranks_per_thread + slot;
    calls_.push_back({.collective = options.collective, .rank = rank, .ranks = job.ranks()});
  }
  lane_->register_memory();
  if (options.per_iteration != 0) lane_->reserve_marks(2 * static_cast<size_t>(options.iterations));
}

Sweep::Tally Sweep::run() {
  for (DataType type : options_.types) {
    // Another type's leftovers could be denormal numbers, which would slow the arithmetic.
    for (int slot = 0; slot < options_.ranks_per_thread; ++slot) {
      lane_->zero(slot, buffers_[slot].input, buffer_bytes(options_));
      lane_->zero(slot, buffers_[slot].output, buffer_bytes(options_));
    }
    for (Op op : options_.ops) {
      for (int root : roots_of(options_, job_)) run_series(type, op, root);
    }
  }
  return tally_;
}

void Sweep::run_series(DataType type, Op op, int root) {
  for (Call& call : calls_) {
    call.type = type;
    call.op = op;
    call.root = root;
  }
  threads_.barrier(thread_);
  for (uint64_t size = options_.min_bytes; size <= options_.max_bytes; size *= 2) {
    set_size(size);
    set_placement(false);
    for (int warmup = 0; warmup < options_.warmups; ++warmup) operate();
    lane_->wait();
  }
  for (int64_t cycle = 0; options_.cycles == 0 || cycle < options_.cycles; ++cycle) {
    for (uint64_t size = options_.min_bytes; size != 0; size = next_size(options_, size)) run_size(size);
  }
}

void Sweep::run_size(uint64_t size) {
  set_size(size);
  const Call& call = calls_[0];
  Row row{footprint_,
          call.count,
          type_name(call.type),
          op_column(call.collective, call.op),
          call.root,
          {measure(false), measure(true)}};
  if (thread_ != 0) return;
  report_.add(row);
  if (traffic_ && options_.traffic.print_summary) {
    for (const Measurement& measured : row.placements) report_.print(traffic_->summary(measured.seconds));
  }
}

void Sweep::set_size(uint64_t size) {
  DataType type = calls_[0].type;
  uint64_t count = options_.traffic.matrix.empty() ? count_for(options_.collective, size, type, job_.ranks()) : 0;
  if (options_.collective == Collective::kAllToAllV) {
    traffic_.emplace(options_.traffic, job_.ranks(), count * size_of(type) * job_.ranks());
  }
  for (Call& call : calls_) {
    call.count = count;
    call.traffic = traffic_ ? &*traffic_ : nullptr;
  }
  footprint_ = footprint(calls_[0]);
}

void Sweep::set_placement(bool in_place) {
  shift_ = 0;
  for (size_t slot = 0; slot < calls_.size(); ++slot) {
    Call& call = calls_[slot];
    uint64_t skew = options_.unalign * size_of(call.type);
    call.input = buffers_[slot].input + skew;
    call.output = buffers_[slot].output + skew;
    if (in_place && (traits(call.collective).checked_in_place || exchanges_in_place_)) place_within(call, call.output);
  }
}

Measurement Sweep::measure(bool in_place) {
  set_placement(in_place);
  if (options_.checks > 0) fill();
  lane_->run(calls_);
  Timing timing = options_.graph_launches > 0 ? time_graph() : time_loop();

  Measurement measured;
  double operations = static_cast<double>(options_.iterations) * options_.aggregated;
  measured.issuing_seconds = timing.issuing_seconds / operations;
  measured.seconds = combine(timing.seconds / operations);
  measured.bandwidth = bandwidth(calls_[0], footprint_, measured.seconds);
  if (options_.per_iteration != 0) measured.iterations = gather_iterations();
  tally_.bus_bandwidth_sum += measured.bandwidth.bus;
  ++tally_.measurements;

  if (in_place && !traits(options_.collective).checked_in_place) return measured;
  set_placement(in_place);
  for (int run = 0; run < options_.checks && measured.wrong.value_or(0) == 0; ++run) measured.wrong = check_once();
  return measured;
}

Sweep::Timing Sweep::time_loop() {
  bool apart = options_.blocking == kWaitPerIteration;
  bool marked = options_.per_iteration != 0;
  Duration untimed{};
  threads_.barrier(thread_);
  Time start = Clock::now();
  for (size_t iteration = 0; iteration < static_cast<size_t>(options_.iterations); ++iteration) {
    if (marked) lane_->mark(2 * iteration);
    run_iteration();
    if (marked) lane_->mark(2 * iteration + 1);
    if (apart) {
      lane_->wait();
      Time paused = Clock::now();
      threads_.barrier(thread_);
      untimed += Clock::now() - paused;
    }
  }
  Time issued = Clock::now();
  lane_->wait();
  return {to_seconds(Clock::now() - start - untimed), to_seconds(issued - start - untimed)};
}

Sweep::Timing Sweep::time_graph() {
  lane_->begin_capture();
  for (int iteration = 0; iteration < options_.iterations; ++iteration) run_iteration();
  lane_->end_capture();
  threads_.barrier(thread_);
  Time start = Clock::now();
  for (int launch = 0; launch < options_.graph_launches; ++launch) lane_->replay();
  Time issued = Clock::now();
  lane_->wait();
  return {to_seconds(Clock::now() - start) / options_.graph_launches,
          to_seconds(issued - start) / options_.graph_launches};
}

inline void Sweep::run_iteration() {
  bool batched = options_.aggregated > 1 && options_.blocking != kWaitAndBarrier && options_.blocking != kWaitOnly;
  if (batched) lane_->begin_batch();
  for (int operation = 0; operation < options_.aggregated; ++operation) operate();
  if (batched) lane_->end_batch();
}

inline void Sweep::operate() {
  if (options_.blocking == kWaitAndBarrier || options_.blocking == kWaitOnly) {
    lane_->run(calls_);
    if (options_.blocking == kWaitAndBarrier) threads_.barrier(thread_);
  } else {
    lane_->start(calls_);
  }
  move_on();
}

// Successive operations walk through the buffers and wrap, so that small sizes do not reuse cached data.
inline void Sweep::move_on() {
  uint64_t next = shift_ + 2 * footprint_ <= options_.max_bytes ? shift_ + footprint_ : 0;
  auto step = static_cast<ptrdiff_t>(next - shift_);
  shift_ = next;
  for (Call& call : calls_) {
    call.input += step;
    call.output += step;
  }
}

double Sweep::combine(double seconds) {
  std::vector<double> all = threads_.gather(thread_, seconds);
  switch (options_.average) {
    case kFirstRank: return all.front();
    case kMinimum: return std::ranges::min(all);
    case kMaximum: return std::ranges::max(all);
    default: return std::accumulate(all.begin(), all.end(), 0.0) / static_cast<double>(all.size());
  }
}

IterationTimes Sweep::gather_iterations() {
  size_t count = options_.iterations;
  std::vector<double> mine(count);
  for (size_t iteration = 0; iteration < count; ++iteration) {
    mine[iteration] = lane_->seconds_between(2 * iteration, 2 * iteration + 1) / options_.aggregated;
  }
  std::vector<double> all(count * threads_.size());
  threads_.all_gather(thread_, mine.data(), count * sizeof(double), all.data());
  std::vector<std::vector<double>> by_process(job_.processes(), std::vector<double>(count));
  for (size_t index = 0; index < all.size(); ++index) {
    double& slowest = by_process[index / count / options_.threads][index % count];
    slowest = std::max(slowest, all[index]);
  }
  return summarize(std::move(by_process), options_.skipped_iterations);
}

Pattern Sweep::fill() {
  Pattern pattern(calls_[0], ++seed_, bound_.for_call(calls_[0]));
  for (int slot = 0; slot < options_.ranks_per_thread; ++slot) checker_.prepare(slot, calls_[slot], pattern);
  return pattern;
}

uint64_t Sweep::check_once() {
  Pattern pattern = fill();
  if (options_.graph_launches > 0) {
    lane_->begin_capture();
    lane_->start(calls_);
    lane_->end_capture();
    lane_->replay();
    lane_->wait();
  } else if (options_.blocking == kNonBlocking || options_.blocking == kWaitPerIteration) {
    lane_->start(calls_);
    lane_->wait();
  } else {
    lane_->run(calls_);
  }
  uint64_t wrong = 0;
  for (int slot = 0; slot < options_.ranks_per_thread; ++slot)
    wrong += checker_.count_wrong(slot, calls_[slot], pattern);
  if (wrong > 0) ++tally_.failed;
  std::vector<uint64_t> all = threads_.gather(thread_, wrong);
  return std::accumulate(all.begin(), all.end(), uint64_t{0});
}

}  // namespace sennit::perf
