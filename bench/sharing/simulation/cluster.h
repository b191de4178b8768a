// Jobs that alternate between computing and sending, on hosts that each have one link. Traffic is a fluid: a job that
// sends at some share of the full rate takes that share of every link it has, as a ring does. The switch never limits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace sennit::bench::simulation {

// Times are in seconds, as if alone.
struct Job {
  double compute = 0;
  double link = 0;
  uint64_t steps = 0;
  std::vector<int> hosts = {0};
  double arrival = 0;

  double alone() const { return static_cast<double>(steps) * (compute + link); }
};

// The lesser goes first. Jobs with equal places share fairly.
using Place = std::pair<double, uint64_t>;

class Order {
 public:
  Order() = default;
  Order(const Order&) = delete;
  Order& operator=(const Order&) = delete;
  virtual ~Order() = default;

  // The job starts a step's sending, and keeps this place until on_sent().
  virtual Place on_send(size_t job, double now) = 0;
  virtual void on_sent(size_t /*job*/, double /*now*/) {}
};

// When each job ends. Every sending job gets `least_share` of its links, and what is left goes by the order.
std::vector<double> run(std::span<const Job> jobs, Order& order, double least_share = 0);

double mean_completion(std::span<const Job> jobs, std::span<const double> ends);

}  // namespace sennit::bench::simulation
