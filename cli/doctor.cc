#include "cli/doctor.h"

#include <sys/utsname.h>

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "cli/doctor/interfaces.h"
#include "cli/doctor/links.h"
#include "cli/doctor/report.h"
#include "cli/nccl_site.h"
#include "cli/output.h"

namespace sennit::cli {
namespace {

struct Examination {
  Settings settings;
  net::Host network;
  HostReport host;
};

Examination examine_this_host() {
  apply_nccl_files();
  HostReport host;
  utsname names{};
  host.name = uname(&names) == 0 ? names.nodename : "unknown";
  Settings settings = check_settings(host.findings);
  set_log_level(settings.log_level == LogLevel::kWarn ? LogLevel::kOff : settings.log_level);  // findings say it all
  net::Host network = check_interfaces(settings, host.findings);
  plugin::RdmaSite site = plugin::survey_rdma(settings);
  check_rdma(site, settings, host.findings);
  check_pinning(site, host.findings);
  check_limits(host.findings);
  check_loading(host.findings);
  host.nccl = check_nccl(site, settings, host.findings);
  return {settings, network, host};
}

// Ranks of one host that find the same count once.
std::vector<HostReport> gather_hosts(Job& job, HostReport mine) {
  mine.rank = job.rank();
  std::vector<HostReport> hosts;
  for (const std::string& encoded : job.gather(encode_host(mine))) {
    HostReport host = decode_host(encoded);
    auto same = [&](const HostReport& other) { return other.name == host.name && other.findings == host.findings; };
    if (std::ranges::none_of(hosts, same)) hosts.push_back(std::move(host));
  }
  return hosts;
}

}  // namespace

int doctor(bool json) {
  Examination mine = examine_this_host();
  Report report{.hosts = {mine.host}, .job = {}};
  std::optional<Job> job;
  try {
    report.hosts = gather_hosts(job.emplace(), mine.host);
    if (job->size() > 1) report.job = compare_hosts(report.hosts);
    std::ranges::copy(judge_links(probe_links(*job, mine.network, mine.settings)), std::back_inserter(report.job));
  } catch (const Error& error) {
    job.reset();
    if (std::ranges::count(report.hosts.front().findings, error.what(), &Finding::found) == 0) {
      report.job.push_back({Level::kError, "start-up", error.what()});
    }
  }
  if (!job || job->rank() == 0) print_report(json ? as_json(report) : as_text(report));
  if (job) job->barrier();  // a launcher ends rank 0 as soon as another exits with 1
  return report.has_error() ? 1 : 0;
}

}  // namespace sennit::cli
