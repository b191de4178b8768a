#include "base/text.h"

#include <array>
#include <set>
#include <vector>

#include "cli/top/views.h"

namespace sennit::cli {
namespace {

std::string in_units(double bytes) {
  constexpr std::array kUnits = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  size_t unit = 0;
  for (; bytes >= 999.5 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  return unit == 0 ? text("{:.0f} B", bytes) : text("{:.3g} {}", bytes, kUnits[unit]);
}

std::string describe_rail(const Sighting& sighting, const std::string& name, const net::Traffic& traffic) {
  auto rates = sighting.rates.find(name);
  std::string speed = rates == sighting.rates.end() ? "no rate yet"
                                                    : text("out {:>7}/s, in {:>7}/s", in_units(rates->second.sent),
                                                           in_units(rates->second.received));
  return text("    {:<28} {}; {} out so far{}\n", name, speed, in_units(static_cast<double>(traffic.sent)),
              traffic.losses > 0 ? text("; rails lost: {}", traffic.losses) : "");
}

std::string describe_activity(const net::Status::Activity& one) {
  std::string who = one.rank < 0 ? one.name : text("rank {} of {} in {}", one.rank, one.ranks, one.name);
  if (!one.failure.empty()) return text("    {}: FAILED: {}\n", who, one.failure);
  if (one.operation.empty()) return text("    {}: {} started; idle\n", who, one.started);
  std::string still =
      one.still_milliseconds >= 1000 ? text("; STILL for {} s", one.still_milliseconds / 1000) : std::string();
  return text("    {}: {} started; {}\n      waits for {}{}\n", who, one.started, one.operation, one.waits_for, still);
}

std::string describe_order(const std::vector<net::Status::Contender>& order) {
  std::string lines = "  order on the network:\n";
  int place = 0;
  for (const net::Status::Contender& one : order) {
    lines += text("    {}. {}{}: {}\n", ++place, one.job, one.own != 0 ? " (this job)" : "", one.reason);
  }
  return lines;
}

std::string describe_sharing(const net::Status& status) {
  if (!status.sharing.why_not.empty()) return text("    takes no turns with other jobs: {}\n", status.sharing.why_not);
  if (status.order.size() < 2 && status.sharing.yielded_milliseconds == 0) return "";
  return text("    place {} of {} on the network; has yielded for {:.1f} s\n", place_of(status), status.order.size(),
              static_cast<double>(status.sharing.yielded_milliseconds) / 1000);
}

std::string describe_sighting(const Sighting& sighting) {
  if (!sighting.trouble.empty()) return text("process {}: {}\n", sighting.process, sighting.trouble);
  const net::Status& status = sighting.status;
  std::string lines = text("  process {} ({})\n", sighting.process, status.program);
  for (const auto& [name, traffic] : status.rails) lines += describe_rail(sighting, name, traffic);
  lines += describe_sharing(status);
  for (const auto& [priority, queue] : std::vector(status.queues.rbegin(), status.queues.rend())) {
    lines += text("    {:<28} {} open, {} to send\n", text("queue at priority {}", priority), queue.operations,
                  in_units(static_cast<double>(queue.bytes)));
  }
  for (const net::Status::Activity& activity : status.activities) lines += describe_activity(activity);
  return status.left_out > 0 ? lines + text("    and {} more groups or peers\n", status.left_out) : lines;
}

}  // namespace

std::string as_text(const Survey& survey) {
  std::string report = survey.sightings.empty() ? "no job is using sennit in this network namespace\n" : "";
  std::string job;
  std::set<std::string> ordered;  // the jobs whose order is shown
  for (const Sighting& sighting : survey.sightings) {
    const net::Status& status = sighting.status;
    if (status.job != job) report += text("job {}\n", job = status.job);
    if (size_t place = place_of(status); place > 0 && ordered.insert(status.order[place - 1].job).second) {
      report += describe_order(status.order);
    }
    report += describe_sighting(sighting);
  }
  if (survey.of_other_users > 0) report += "other users have jobs here, which only they and root can see\n";
  return report;
}

}  // namespace sennit::cli
