#include "cli/predict.h"

#include <fstream>

#include "base/error.h"
#include "cli/output.h"
#include "cli/predict/views.h"

namespace sennit::cli {
namespace {

void choose_network(const PredictOptions& options, Forecast& forecast) {
  const std::optional<training::Measurement>& measured = forecast.file.profile.link;
  training::Network& network = forecast.network;
  if (measured) network = training::network_behind(*measured);
  network.wire = options.wire;
  network.servers = options.servers;
  forecast.bandwidth_origin = forecast.latency_origin = Origin::kProfile;
  if (options.bandwidth) {
    network.bandwidth = *options.bandwidth;
    forecast.bandwidth_origin = Origin::kFlag;
  } else if (!measured || measured->ranks == 1) {
    fail(Fault::kInvalidArgument,
         "{} has no link between ranks in it; name the network's speed, as in --bandwidth 10gbit", options.file);
  }
  if (options.latency) {
    network.latency = *options.latency;
    forecast.latency_origin = Origin::kFlag;
  } else if (options.bandwidth && (!measured || measured->hosts == 1)) {
    // The latency within a host says nothing of a network's.
    network.latency = training::Network{}.latency;
    forecast.latency_origin = Origin::kDefault;
  }
}

void save(const std::string& path, const std::string& content) {
  std::ofstream file(path);
  file << content;
  file.close();
  if (!file) fail_system(text("write the plot {}", path));
}

}  // namespace

void predict(const PredictOptions& options) {
  Forecast forecast;
  forecast.file = read_profile(options.file);
  choose_network(options, forecast);
  for (int ranks : options.ranks) {
    auto of = [&](training::Trainer trainer) {
      return training::predict(forecast.file.profile, trainer, ranks, forecast.network);
    };
    forecast.rows.push_back({ranks, of(training::Trainer::kDdp), of(training::Trainer::kSennit)});
  }
  if (!options.plot.empty()) save(options.plot, forecast_as_svg(forecast));
  print_report(options.json ? forecast_as_json(forecast) : forecast_as_text(forecast));
}

}  // namespace sennit::cli
