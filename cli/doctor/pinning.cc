#include <sys/resource.h>

#include "base/text.h"
#include "cli/doctor/checks.h"
#include "net/verbs/mapping_watch.h"

namespace sennit::cli {
namespace {

Finding examine_limit() {
  constexpr const char* kSubject = "locked memory";
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return {Level::kOk, kSubject, "unlimited"};
  return {
      Level::kWarning, kSubject,
      text("limited to {} KiB, and all that RDMA moves is locked, unless the job has CAP_IPC_LOCK",
           limit.rlim_cur >> 10),
      limit.rlim_max == RLIM_INFINITY
          ? "run ulimit -l unlimited before the job"
          : "set memlock to unlimited in /etc/security/limits.conf or the launcher's service (LimitMEMLOCK=infinity), "
            "or give the container --ulimit memlock=-1"};
}

Finding examine_cache() {
  constexpr const char* kSubject = "registration cache";
  if (net::verbs::can_watch_mappings()) return {Level::kOk, kSubject, "works: userfaultfd tells of unmapped memory"};
  return {Level::kWarning, kSubject,
          "off, because userfaultfd is refused, so each large transfer registers its memory anew; NCCL's buffers are "
          "not affected",
          "allow userfaultfd in the container's seccomp profile; before Linux 5.11 also set "
          "vm.unprivileged_userfaultfd=1"};
}

}  // namespace

// Without RDMA ports nothing is pinned, so neither matters.
void check_pinning(const plugin::RdmaSite& site, Findings& findings) {
  for (Finding finding : {examine_limit(), examine_cache()}) {
    if (site.any_device().empty() && finding.level != Level::kOk) {
      finding = {Level::kOk, finding.subject, finding.found + " (this matters only with RDMA)"};
    }
    findings.push_back(finding);
  }
}

}  // namespace sennit::cli
