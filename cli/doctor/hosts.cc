#include "cli/doctor/hosts.h"

#include <algorithm>
#include <map>

#include "base/split.h"
#include "base/text.h"
#include "plugin/policy.h"

namespace sennit::cli {
namespace {

constexpr const char* kSubject = "hosts";
constexpr size_t kMostUsualHostsNamed = 4;

// As in "0 on a, b; 1 on c". Empty if all hosts have the same value. Every host outside the largest group is named.
std::string differences(std::span<const HostReport> hosts,
                        const std::function<std::string(const NcclView&)>& value_of) {
  std::map<std::string, std::vector<std::string>> groups;
  for (const HostReport& host : hosts) groups[value_of(host.nccl)].push_back(label_of(host));
  if (groups.size() < 2) return "";
  auto& usual = std::ranges::max_element(groups, {}, [](const auto& group) { return group.second.size(); })->second;
  if (usual.size() > kMostUsualHostsNamed) usual = {text("the other {} hosts", usual.size())};
  std::string all;
  for (const auto& [value, labels] : groups) {
    std::string list;
    for (const std::string& label : labels) append_listed(list, label);
    append_listed(all, text("{} on {}", value, list), "; ");
  }
  return all;
}

Finding on_collnet_counts(std::span<const HostReport> hosts, const std::string& counts) {
  std::string found = "the number of CollNet devices differs, so from NCCL 2.30 a job fails to start: " + counts;
  bool some_have_none =
      std::ranges::any_of(hosts, [](const HostReport& host) { return host.nccl.collnet_devices == 0; });
  std::string cure = some_have_none
                         ? "set SENNIT_COLLNET=off on every host, which keeps GPUDirect, or SENNIT_COLLNET=on, "
                           "which gives it up for CollNet"
                         : "set SENNIT_NCCL_DEVICES alike on every host";
  if (!plugin::switched_on(environment, "NCCL_IGNORE_COLLNET_MISMATCH", false))
    return {Level::kError, kSubject, found, cure};
  return {Level::kWarning, kSubject, "the number of CollNet devices differs, and NCCL is told to ignore it: " + counts,
          cure};
}

}  // namespace

std::string label_of(const HostReport& host) { return text("{} (rank {})", host.name, host.rank); }

Findings compare_hosts(std::span<const HostReport> hosts) {
  std::string nets = differences(hosts, [](const NcclView& view) { return view.sennit_is_net ? "sennit" : "its own"; });
  if (!nets.empty()) {
    return {{Level::kError, kSubject, "NCCL would use different nets, which cannot connect: " + nets,
             "mend RDMA where sennit steps aside, or set SENNIT_TRANSPORT=tcp on every host"}};
  }
  std::string ports = differences(hosts, [](const NcclView& view) { return view.has_rdma ? "present" : "missing"; });
  if (!ports.empty() && std::ranges::any_of(hosts, [](const HostReport& host) { return host.nccl.gpu_direct; })) {
    return {{Level::kError, kSubject, "GPU memory can travel only by RDMA, and a usable port is " + ports,
             "mend RDMA there, or give up GPUDirect with SENNIT_COLLNET=on or NCCL_NET_GDR_LEVEL=LOC on every host"}};
  }
  std::string counts = differences(hosts, [](const NcclView& view) { return std::to_string(view.collnet_devices); });
  Findings findings = {counts.empty() ? Finding{Level::kOk, kSubject, "all have the same number of CollNet devices"}
                                      : on_collnet_counts(hosts, counts)};
  std::string ways =
      differences(hosts, [](const NcclView& view) { return view.gpu_direct ? "offered" : "not offered"; });
  if (!ways.empty()) {
    findings.push_back({Level::kWarning, kSubject, "GPUDirect is " + ways,
                        "see the GPUDirect finding of the hosts that lack it, since they set the job's pace"});
  }
  return findings;
}

}  // namespace sennit::cli
