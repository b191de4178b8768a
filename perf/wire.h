#pragma once

#include <string>

#include "perf/collective.h"
#include "perf/job.h"

namespace sennit::perf {

// Whether this process has SENNIT_WIRE=bf16. Processes that differ have been refused by the time that there is a Job.
bool wire_is_narrow();

// The error that docs/wire.md allows the calls of a run.
class WireBound {
 public:
  // Every result must be exact.
  WireBound() = default;

  // For a path that narrows. Every process of the job calls it. `own_plans` says that a rank's sums are planned by
  // sennit alone, and not in part by NCCL.
  WireBound(const Job& job, bool own_plans);

  // As a share of the sum of the terms' magnitudes; 0 for a call that must be exact.
  double for_call(const Call& call) const;

  // For the header.
  std::string describe() const;

 private:
  double share_ = 0;
};

}  // namespace sennit::perf
