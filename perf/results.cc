#include "perf/results.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <numeric>

namespace sennit::perf {

IterationTimes summarize(std::vector<std::vector<double>> by_process, int skipped) {
  IterationTimes times;
  times.slowest = by_process.front();
  for (const auto& process : by_process) {
    std::ranges::transform(times.slowest, process, times.slowest.begin(), std::ranges::max);
  }
  times.by_process = std::move(by_process);

  std::vector<double> sorted(times.slowest.begin() + skipped, times.slowest.end());
  std::ranges::sort(sorted);
  auto nearest_rank = [&](size_t percent) { return sorted[(sorted.size() * percent + 99) / 100 - 1]; };
  auto count = static_cast<double>(sorted.size());
  times.least = sorted.front();
  times.most = sorted.back();
  times.median = sorted[sorted.size() / 2];
  times.p95 = nearest_rank(95);
  times.p99 = nearest_rank(99);
  times.mean = std::accumulate(sorted.begin(), sorted.end(), 0.0) / count;
  double squares = 0;
  for (double seconds : sorted) squares += (seconds - times.mean) * (seconds - times.mean);
  times.deviation = std::sqrt(squares / count);
  times.variation_percent = times.mean > 0 ? 100 * times.deviation / times.mean : 0;
  return times;
}

std::string timestamp() {
  std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 32> letters{};
  return {letters.data(), std::strftime(letters.data(), letters.size(), "%Y-%m-%d %H:%M:%S", &local)};
}

}  // namespace sennit::perf
