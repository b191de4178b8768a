#include <nlohmann/json.hpp>
#include <vector>

#include "cli/top/views.h"

namespace sennit::cli {
namespace {

using Json = nlohmann::ordered_json;

Json or_null(const std::string& value) { return value.empty() ? Json() : Json(value); }

Json json_of_rails(const Sighting& sighting) {
  Json rails = Json::array();
  for (const auto& [name, traffic] : sighting.status.rails) {
    auto rates = sighting.rates.find(name);
    bool timed = rates != sighting.rates.end();
    rails.push_back({{"name", name},
                     {"sent_bytes", traffic.sent},
                     {"received_bytes", traffic.received},
                     {"sent_bytes_per_second", timed ? Json(rates->second.sent) : Json()},
                     {"received_bytes_per_second", timed ? Json(rates->second.received) : Json()},
                     {"lost", traffic.losses}});
  }
  return rails;
}

Json json_of(const net::Status::Activity& one) {
  return {{"name", one.name},
          {"rank", one.rank >= 0 ? Json(one.rank) : Json()},
          {"ranks", one.rank >= 0 ? Json(one.ranks) : Json()},
          {"started", one.started},
          {"operation", or_null(one.operation)},
          {"waits_for", or_null(one.waits_for)},
          {"still_seconds", static_cast<double>(one.still_milliseconds) / 1000},
          {"failure", or_null(one.failure)}};
}

Json json_of_sharing(const net::Status& status) {
  Json order = Json::array();
  for (const net::Status::Contender& one : status.order) {
    order.push_back({{"job", one.job}, {"own", one.own != 0}, {"level", one.level}, {"reason", one.reason}});
  }
  return {{"place", place_of(status) > 0 ? Json(place_of(status)) : Json()},
          {"order", order},
          {"yielded_seconds", static_cast<double>(status.sharing.yielded_milliseconds) / 1000},
          {"why_not", or_null(status.sharing.why_not)}};
}

Json json_of(const Sighting& sighting) {
  const net::Status& status = sighting.status;
  Json queues = Json::array();
  for (const auto& [priority, queue] : std::vector(status.queues.rbegin(), status.queues.rend())) {
    queues.push_back({{"priority", priority}, {"operations", queue.operations}, {"bytes", queue.bytes}});
  }
  Json activities = Json::array();
  for (const net::Status::Activity& activity : status.activities) activities.push_back(json_of(activity));
  return {{"job", or_null(status.job)},
          {"pid", sighting.process},
          {"program", or_null(status.program)},
          {"endpoint", sighting.endpoint},
          {"trouble", or_null(sighting.trouble)},
          {"rails", json_of_rails(sighting)},
          {"queues", queues},
          {"sharing", json_of_sharing(status)},
          {"activities", activities},
          {"activities_left_out", status.left_out}};
}

}  // namespace

std::string as_json(const Survey& survey) {
  Json endpoints = Json::array();
  for (const Sighting& sighting : survey.sightings) endpoints.push_back(json_of(sighting));
  Json report = {{"endpoints", endpoints}, {"endpoints_of_other_users", survey.of_other_users}};
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace sennit::cli
