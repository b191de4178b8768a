#include <nlohmann/json.hpp>

#include "cli/predict/views.h"
#include "collectives/training/ddp.h"

namespace sennit::cli {
namespace {

using Json = nlohmann::ordered_json;

double seconds(training::Time time) { return static_cast<double>(time) / 1e9; }

void add(Json& object, const std::string& prefix, const training::Prediction& prediction) {
  object[prefix + "step_s"] = seconds(prediction.step);
  object[prefix + "scaling_factor"] = prediction.scaling_factor;
  object[prefix + "limit"] = name_of(prediction.limit);
  object[prefix + "enough_bits_per_s"] = std::round(prediction.enough_bandwidth);
}

}  // namespace

std::string forecast_as_json(const Forecast& forecast) {
  Json buckets = Json::array();
  for (const training::Tensor& bucket : training::ddp_buckets(forecast.file.profile)) buckets.push_back(bucket.bytes);
  Json list = Json::array();
  for (const Forecast::Row& row : forecast.rows) {
    Json object = {{"ranks", row.ranks}};
    add(object, "", row.sennit);
    add(object, "ddp_", row.ddp);
    object["ddp_bucket_bytes"] = buckets;
    object["one_rank_step_s"] = seconds(forecast.file.profile.step());
    object["bits_per_s"] = std::round(forecast.network.bandwidth);
    object["latency_s"] = seconds(forecast.network.latency);
    object["wire"] = name_of(forecast.network.wire);
    object["servers"] = forecast.network.servers;
    list.push_back(std::move(object));
  }
  return list.dump(2) + "\n";
}

}  // namespace sennit::cli
