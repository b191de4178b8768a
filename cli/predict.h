#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/wire.h"
#include "collectives/training/problem.h"

namespace sennit::cli {

struct PredictOptions {
  std::string file;
  std::vector<int> ranks = {2, 4, 8, 16, 32, 64};
  std::optional<double> bandwidth;  // in bits per second
  std::optional<training::Time> latency;
  Wire wire = Wire::kExact;
  int servers = 0;
  std::string plot;
  bool json = false;
};

// Throws for a profile that cannot be used, or a plot that cannot be written.
void predict(const PredictOptions& options);

}  // namespace sennit::cli
