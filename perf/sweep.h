#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "perf/checker.h"
#include "perf/report.h"
#include "perf/team.h"
#include "perf/via/via.h"
#include "perf/wire.h"

namespace sennit::perf {

// One thread's part in the measurements: every type, reduction, root and size, each timed and checked.
class Sweep {
 public:
  struct Tally {
    uint64_t failed = 0;
    uint64_t measurements = 0;
    double bus_bandwidth_sum = 0;
  };

  // Allocates the buffers. `threads` spans the threads of all processes.
  Sweep(const Options& options, const Job& job, Via& via, WireBound bound, Team& threads, int thread, Report& report);

  Tally run();

 private:
  struct Buffers {
    std::byte* input;
    std::byte* output;
  };
  struct Timing {
    double seconds;
    double issuing_seconds;
  };

  void run_series(DataType type, Op op, int root);
  void run_size(uint64_t size);
  void set_size(uint64_t size);
  void set_placement(bool in_place);

  Measurement measure(bool in_place);
  Timing time_loop();
  Timing time_graph();
  void run_iteration();
  void operate();
  void move_on();
  IterationTimes gather_iterations();
  double combine(double seconds);

  Pattern fill();
  uint64_t check_once();

  const Options& options_;
  const Job& job_;
  WireBound bound_;
  Team& threads_;
  int thread_;
  Report& report_;
  bool exchanges_in_place_;
  std::unique_ptr<Lane> lane_;
  Checker checker_;
  std::vector<Buffers> buffers_;

  std::vector<Call> calls_;  // one per rank of this thread
  std::optional<Traffic> traffic_;
  uint64_t footprint_ = 0;
  uint64_t shift_ = 0;  // how far the calls have moved into the buffers
  uint64_t seed_ = 0;
  Tally tally_;
};

}  // namespace sennit::perf
