#include "bench/sharing/simulation/traces.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <random>

namespace sennit::bench::simulation {
namespace {

constexpr int kWidest = 64;
constexpr int kRangesTried = 4;

class Dice {
 public:
  explicit Dice(uint64_t seed) : bits_(seed) {}

  // Above 0 and below 1.
  double uniform() { return (static_cast<double>(bits_() >> 12U) + 0.5) * 0x1p-52; }
  int between(int least, int most) { return least + static_cast<int>(uniform() * (most - least + 1)); }
  double log_uniform(double least, double most) { return least * std::pow(most / least, uniform()); }
  double exponential() { return -std::log(uniform()); }
  double log_normal(double median, double sigma) {
    double radius = std::sqrt(2 * exponential());
    return median * std::exp(sigma * radius * std::cos(2 * std::numbers::pi * uniform()));
  }

 private:
  std::mt19937_64 bits_;
};

// Of a few ranges, takes the one where the fewest jobs should still be running.
void place(Job& job, Dice& dice, std::vector<std::vector<double>>& ends_by_host) {
  auto hosts = static_cast<int>(ends_by_host.size());
  auto width = static_cast<int>(job.hosts.size());
  std::pair<size_t, int> best{SIZE_MAX, 0};
  for (int tried = 0; tried < kRangesTried; ++tried) {
    int first = dice.between(0, hosts - 1);
    size_t running = 0;
    for (int i = 0; i < width; ++i) {
      std::vector<double>& ends = ends_by_host[(first + i) % hosts];
      std::erase_if(ends, [&](double end) { return end <= job.arrival; });
      running += ends.size();
    }
    if (running < best.first) best = {running, first};
  }
  for (int i = 0; i < width; ++i) {
    job.hosts[i] = (best.second + i) % hosts;
    ends_by_host[job.hosts[i]].push_back(job.arrival + job.alone());
  }
}

}  // namespace

std::vector<Job> four_jobs(uint64_t seed) {
  Dice dice(seed);
  std::vector<Job> jobs(4);
  for (Job& job : jobs) {
    job.compute = dice.between(1, 6);
    job.link = dice.between(1, 6);
    job.steps = dice.between(2, 10);
  }
  return jobs;
}

std::vector<Job> cluster_trace(uint64_t seed, const Load& load) {
  Dice dice(seed);
  std::vector<Job> jobs(load.jobs);
  double host_seconds = 0;
  for (Job& job : jobs) {
    job.compute = dice.log_uniform(0.05, 0.5);
    job.link = job.compute * dice.log_uniform(0.05, 4);
    job.steps = std::llround(std::clamp(dice.log_normal(100, 1), 10.0, 3000.0));
    int width = 2;
    while (width < kWidest && dice.uniform() < 0.55) width *= 2;
    job.hosts.resize(std::min(width, load.hosts));
    host_seconds += job.alone() * static_cast<double>(job.hosts.size());
  }
  double interval = host_seconds / (load.jobs_per_host * load.hosts) / load.jobs;
  std::vector<std::vector<double>> ends_by_host(load.hosts);
  double now = 0;
  for (Job& job : jobs) {
    job.arrival = now += interval * dice.exponential();
    place(job, dice, ends_by_host);
  }
  return jobs;
}

}  // namespace sennit::bench::simulation
