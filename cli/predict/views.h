#pragma once

#include <string>
#include <vector>

#include "cli/predict/profile_file.h"
#include "collectives/training/scaling.h"

namespace sennit::cli {

enum class Origin { kFlag, kProfile, kDefault };

struct Forecast {
  struct Row {
    int ranks = 1;
    training::Prediction ddp;
    training::Prediction sennit;
  };

  ProfileFile file;
  training::Network network;
  Origin bandwidth_origin = Origin::kFlag;
  Origin latency_origin = Origin::kFlag;
  std::vector<Row> rows;  // at least one
};

const char* name_of(training::Limit limit);

std::string forecast_as_text(const Forecast& forecast);
std::string forecast_as_json(const Forecast& forecast);
// The scaling factor against the ranks, and the step on the most ranks against the bandwidth.
std::string forecast_as_svg(const Forecast& forecast);

}  // namespace sennit::cli
