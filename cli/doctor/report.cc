#include "cli/doctor/report.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace sennit::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array<std::string_view, 3> kLevelNames = {"ok", "warning", "error"};

std::string_view name_of(Level level) { return kLevelNames.at(static_cast<size_t>(level)); }

std::string lines_of(const Findings& findings) {
  std::string lines;
  for (const Finding& finding : findings) {
    lines += text("{:<8} {}: {}\n", name_of(finding.level), printable(finding.subject), printable(finding.found));
    if (!finding.cure.empty()) lines += text("{:<8} to do: {}\n", "", printable(finding.cure));
  }
  return lines;
}

Json json_of(const Findings& findings) {
  Json list = Json::array();
  for (const Finding& one : findings) {
    list.push_back({{"level", name_of(one.level)}, {"subject", one.subject}, {"found", one.found}, {"cure", one.cure}});
  }
  return list;
}

Json json_of(const HostReport& host) {
  return {{"name", host.name},
          {"rank", host.rank},
          {"sennit_is_net", host.nccl.sennit_is_net},
          {"has_rdma", host.nccl.has_rdma},
          {"gpu_direct", host.nccl.gpu_direct},
          {"collnet_devices", host.nccl.collnet_devices},
          {"findings", json_of(host.findings)}};
}

std::string dump(const Json& json, int indent) { return json.dump(indent, ' ', false, Json::error_handler_t::replace); }

}  // namespace

bool Report::has_error() const {
  auto in = [](const Findings& findings) { return std::ranges::count(findings, Level::kError, &Finding::level) > 0; };
  return in(job) || std::ranges::any_of(hosts, in, &HostReport::findings);
}

std::string as_text(const Report& report) {
  if (report.hosts.size() == 1) return lines_of(report.hosts.front().findings) + lines_of(report.job);
  std::string all;
  for (const HostReport& host : report.hosts)
    all += text("{}\n{}\n", printable(label_of(host)), lines_of(host.findings));
  return all + lines_of(report.job);
}

std::string as_json(const Report& report) {
  Json hosts = Json::array();
  for (const HostReport& host : report.hosts) hosts.push_back(json_of(host));
  return dump({{"ok", !report.has_error()}, {"hosts", hosts}, {"findings", json_of(report.job)}}, 2) + "\n";
}

std::string encode_host(const HostReport& host) { return dump(json_of(host), -1); }

HostReport decode_host(const std::string& encoded) try {
  Json json = Json::parse(encoded);
  HostReport host{json.at("name"),
                  json.at("rank"),
                  {json.at("sennit_is_net"), json.at("has_rdma"), json.at("gpu_direct"), json.at("collnet_devices")},
                  {}};
  for (const Json& one : json.at("findings")) {
    const auto* level = std::find(kLevelNames.begin(), kLevelNames.end() - 1, one.at("level").get<std::string>());
    host.findings.push_back(
        {static_cast<Level>(level - kLevelNames.begin()), one.at("subject"), one.at("found"), one.at("cure")});
  }
  return host;
} catch (const Json::exception&) {
  fail(Fault::kMismatch, "a rank's report cannot be read; run one release of sennit doctor on every host");
}

}  // namespace sennit::cli
