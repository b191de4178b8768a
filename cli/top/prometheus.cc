#include <algorithm>

#include "base/text.h"
#include "cli/top/views.h"

namespace sennit::cli {
namespace {

// One bad byte would make Prometheus refuse the whole page, so values are kept to ASCII.
std::string label(std::string_view name, std::string_view value) {
  std::string quoted;
  for (char byte : value) {
    if (byte == '"' || byte == '\\') quoted += '\\';
    quoted += byte >= ' ' && byte <= '~' ? std::string(1, byte) : text("\\\\x{:02x}", static_cast<unsigned char>(byte));
  }
  return text("{}=\"{}\"", name, quoted);
}

// A metric's samples must stand together, under its one heading.
class Metric {
 public:
  Metric(std::string_view name, std::string_view help)
      : name_(name),
        lines_(text("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, name.ends_with("_total") ? "counter" : "gauge")) {}

  void add(const std::string& labels, auto value) { lines_ += text("{}{{{}}} {}\n", name_, labels, value); }
  const std::string& lines() const { return lines_; }

 private:
  std::string_view name_;
  std::string lines_;
};

}  // namespace

std::string as_prometheus(const Survey& survey) {
  Metric answers("sennit_answers", "Whether the endpoint told its status.");
  Metric sent("sennit_sent_bytes_total", "Payload sent.");
  Metric received("sennit_received_bytes_total", "Payload received.");
  Metric lost("sennit_lost_rails_total", "Rails that broke or went silent.");
  Metric queued("sennit_queued_bytes", "Payload posted to links and not yet delivered.");
  Metric open("sennit_open_operations", "Calls that have not ended.");
  Metric still("sennit_still_seconds", "The longest time for which an open operation has not moved.");
  Metric failed("sennit_failures", "Groups, or peers under NCCL, that have failed.");
  Metric place("sennit_sharing_place", "The job's place among those that share its NICs, from 1.");
  Metric jobs("sennit_sharing_jobs", "The jobs that share its NICs, itself included.");
  Metric level("sennit_sharing_level", "What the job is ordered by; the least goes first.");
  Metric yielded("sennit_yielded_seconds_total", "The time for which frames were held for a higher job.");
  for (const Sighting& sighting : survey.sightings) {
    std::string process = text("pid=\"{}\",{}", sighting.process, label("endpoint", sighting.endpoint));
    answers.add(process, sighting.trouble.empty() ? 1 : 0);
    if (!sighting.trouble.empty()) continue;
    // "job" is Prometheus's own label.
    const net::Status& status = sighting.status;
    std::string who = text("{},{}", process, label("run", status.job));
    for (const auto& [name, traffic] : status.rails) {
      std::string labels = text("{},{}", who, label("rail", name));
      sent.add(labels, traffic.sent);
      received.add(labels, traffic.received);
      lost.add(labels, traffic.losses);
    }
    for (const auto& [priority, queue] : status.queues) {
      std::string labels = text("{},priority=\"{}\"", who, priority);
      queued.add(labels, queue.bytes);
      open.add(labels, queue.operations);
    }
    uint64_t longest = 0;
    for (const net::Status::Activity& one : status.activities) longest = std::max(longest, one.still_milliseconds);
    still.add(who, static_cast<double>(longest) / 1000);
    failed.add(who, std::ranges::count_if(status.activities, [](const auto& one) { return !one.failure.empty(); }));
    if (place_of(status) == 0) continue;
    place.add(who, place_of(status));
    jobs.add(who, status.order.size());
    level.add(who, status.order[place_of(status) - 1].level);
    yielded.add(who, static_cast<double>(status.sharing.yielded_milliseconds) / 1000);
  }
  std::string page;
  for (const Metric* metric :
       {&answers, &sent, &received, &lost, &queued, &open, &still, &failed, &place, &jobs, &level, &yielded}) {
    page += metric->lines();
  }
  return page;
}

}  // namespace sennit::cli
