#pragma once

#include <memory>
#include <vector>

#include "perf/job.h"
#include "perf/options.h"
#include "perf/report.h"
#include "perf/sweep.h"
#include "perf/via/via.h"

namespace sennit::perf {

// One process's run, from the agreed options to the last line of the report.
class Benchmark {
 public:
  Benchmark(Options options, Job& job) : options_(std::move(options)), job_(job) {}
  Benchmark(const Benchmark&) = delete;
  Benchmark& operator=(const Benchmark&) = delete;
  ~Benchmark() { job_.before_end(nullptr); }

  // Throws only an AgreedFailure. Any other failure ends the process.
  Exit run();

 private:
  void prepare();
  void fit_to_via();
  void check_against_groups() const;
  Setup describe() const;
  void fit_into_memory();
  Exit measure();
  bool runs_here() const;
  Totals total(const std::vector<Sweep::Tally>& tallies) const;

  Options options_;
  Job& job_;
  std::unique_ptr<Via> via_;
  WireBound bound_;
  std::unique_ptr<Report> report_;
  std::vector<std::unique_ptr<Sweep>> sweeps_;  // here, so that a failure ends the process without freeing them
};

}  // namespace sennit::perf
