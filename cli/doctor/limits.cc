#include <sys/resource.h>
#include <sys/statvfs.h>

#include "base/text.h"
#include "cli/doctor/checks.h"

namespace sennit::cli {
namespace {

Finding examine_descriptors() {
  constexpr const char* kSubject = "descriptors";
  constexpr rlim_t kUsual = 1024;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  std::string found = text(
      "up to {}; a rank needs one for each stream to a peer, and rank 0 one for each rank at start-up", limit.rlim_cur);
  if (limit.rlim_cur >= kUsual) return {Level::kOk, kSubject, found};
  return {Level::kWarning, kSubject, found,
          limit.rlim_max >= kUsual ? text("run ulimit -n {} before the job", limit.rlim_max)
                                   : "raise nofile in /etc/security/limits.conf or the launcher's service "
                                     "(LimitNOFILE), or give the container --ulimit nofile=65536"};
}

Finding examine_shared_memory() {
  constexpr const char* kSubject = "/dev/shm";
  constexpr uint64_t kEnough = uint64_t{1} << 30;
  struct statvfs space {};
  uint64_t free = statvfs("/dev/shm", &space) == 0 ? uint64_t{space.f_bavail} * space.f_frsize : 0;
  std::string found = text("{} MiB are free; sennit keeps nothing there, but NCCL and data loaders do", free >> 20);
  if (free >= kEnough) return {Level::kOk, kSubject, found};
  return {Level::kWarning, kSubject, found,
          "remove what dead jobs have left, or give the container --shm-size=1g or more; in Kubernetes, mount an "
          "emptyDir with medium Memory there"};
}

}  // namespace

void check_limits(Findings& findings) {
  findings.push_back(examine_descriptors());
  findings.push_back(examine_shared_memory());
}

}  // namespace sennit::cli
