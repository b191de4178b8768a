// Large all-reduces back to back, and a small one on every tick from a group and a thread of its own.
// The ranks must share a monotonic clock, as network namespaces on one machine do.
#include <atomic>
#include <future>
#include <thread>

#include "base/clock.h"
#include "bench/programs/buffer.h"
#include "bench/programs/program.h"
#include "bench/programs/sennit_group.h"

namespace sennit::bench {
namespace {

constexpr uint64_t kBulkBytes = uint64_t{64} << 20U;
constexpr uint64_t kUrgentBytes = uint64_t{64} << 10U;
constexpr std::chrono::milliseconds kTick(20);

struct Options {
  int priority = 1;
  int bulk_operations = 3;
};

// Seconds from each tick to the end of its all-reduce, so a late start counts. The last element tells all ranks that
// one of them had ended the bulk traffic before this tick.
std::vector<double> run_ticks(SennitGroup& group, Place place, int priority, Time start, const std::atomic<Time>& end) {
  Buffer input(kUrgentBytes);
  Buffer output(kUrgentBytes);
  input.fill(input_weight(place.rank));
  uint64_t last = input.count() - 1;
  std::vector<double> times;
  for (Time tick = start + kTick;; tick += kTick) {
    std::this_thread::sleep_until(tick);
    input.data()[last] = tick > end.load() ? 1 : 0;
    group.sum(input.data(), output.data(), input.count(), priority);
    double seconds = to_seconds(Clock::now() - tick);
    output.check_and_clear(0, last, sum_weight(place.size));
    if (output.data()[last] != 0) return times;
    times.push_back(seconds);
  }
}

Time agree_on_start(SennitGroup& group) {
  double seconds = to_seconds((Clock::now() + 5 * kTick).time_since_epoch());
  group.maximize(&seconds, 1);
  return Time(from_seconds(seconds));
}

void report(Place place, const Options& options, double seconds, const std::vector<double>& times) {
  uint64_t payload = options.bulk_operations * kBulkBytes;
  std::string list;
  for (size_t i = 0; i < times.size(); ++i) {
    if (to_seconds(kTick) * static_cast<double>(i + 1) + times[i] <= seconds) payload += kUrgentBytes;
    list += text("{}{:.3f}", i == 0 ? "" : ", ", times[i] * 1e3);
  }
  print_result(place, text(R"({{"seconds": {:.6f}, "payload_bytes": {}, "urgent_ms": [{}]}})", seconds, payload, list));
}

void measure(Place place, const Options& options) {
  if (options.bulk_operations < 1) fail(Fault::kInvalidArgument, "--bulk-operations must be at least 1");
  Buffer input(kBulkBytes);
  Buffer output(kBulkBytes);
  input.fill(input_weight(place.rank));
  SennitGroup bulk;
  SennitGroup urgent = bulk.duplicate();
  uint64_t warm_up = input.count() / 4;
  bulk.sum(input.data(), output.data(), warm_up);
  urgent.sum(input.data(), output.data(), kUrgentBytes / sizeof(float), options.priority);
  output.check_and_clear(0, warm_up, sum_weight(place.size));

  Time start = agree_on_start(bulk);
  std::atomic<Time> end = Time::max();
  auto ticks = std::async(std::launch::async, [&] { return run_ticks(urgent, place, options.priority, start, end); });
  std::this_thread::sleep_until(start);
  try {
    for (int i = 0; i < options.bulk_operations; ++i) bulk.sum(input.data(), output.data(), input.count());
  } catch (const Error&) {
    end = start;
    throw;
  }
  end = Clock::now();

  std::vector<double> times = ticks.get();
  double seconds = to_seconds(end.load() - start);
  output.check_and_clear(0, output.count(), sum_weight(place.size));
  bulk.maximize(times.data(), times.size());
  bulk.maximize(&seconds, 1);
  report(place, options, seconds, times);
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  Options options;
  return run_program(argc, argv,
                     {{"--priority", "of the small all-reduces; the large ones have 0", &options.priority},
                      {"--bulk-operations", "how many large ones", &options.bulk_operations}},
                     [&](Place place) { measure(place, options); });
}
