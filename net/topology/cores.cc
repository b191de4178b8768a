#include "net/topology/cores.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <climits>
#include <vector>

#include "base/split.h"
#include "base/text.h"
#include "net/topology/system_files.h"

namespace sennit::net {
namespace {

struct CgroupMount {
  bool v2 = false;
  std::string subtree;  // the cgroup that appears at `folder`
  std::string folder;
};

bool lists_cpu(std::string_view controllers) {
  std::vector<std::string> names = split(controllers, ",");
  return std::ranges::find(names, "cpu") != names.end();
}

// A line of mountinfo is: ID PARENT DEVICE SUBTREE FOLDER OPTIONS [TAGS...] - TYPE SOURCE OPTIONS.
std::vector<CgroupMount> cpu_cgroup_mounts(const std::string& root) {
  std::vector<CgroupMount> mounts;
  for (const std::string& line : read_lines(root + "/proc/self/mountinfo")) {
    std::vector<std::string> fields = split(line, " ");
    auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 3) continue;
    bool v2 = dash[1] == "cgroup2";
    if (v2 || (dash[1] == "cgroup" && lists_cpu(fields.back()))) mounts.push_back({v2, fields[3], root + fields[4]});
  }
  return mounts;
}

// This process's cgroup, relative to the mount. A line of /proc/self/cgroup is ID:CONTROLLERS:PATH.
std::string own_cgroup(const std::string& root, const CgroupMount& mount) {
  for (const std::string& line : read_lines(root + "/proc/self/cgroup")) {
    size_t first = line.find(':');
    size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    std::string controllers = line.substr(first + 1, second - first - 1);
    std::string path = line.substr(second + 1);
    bool wanted = mount.v2 ? controllers.empty() : lists_cpu(controllers);
    if (wanted && path.starts_with(mount.subtree)) return path.substr(mount.subtree.size());
  }
  return "";
}

std::optional<int> quota_of(const std::string& folder, bool v2) {
  std::vector<std::string> fields =
      v2 ? split(read_line(folder + "/cpu.max"), " ")
         : std::vector{read_line(folder + "/cpu.cfs_quota_us"), read_line(folder + "/cpu.cfs_period_us")};
  if (fields.size() != 2) return std::nullopt;
  int64_t quota = parse_integer(fields[0]).value_or(0);
  int64_t period = parse_integer(fields[1]).value_or(0);
  if (quota <= 0 || period <= 0) return std::nullopt;
  // Rounded down: a thread that spins on a fraction of a core gets the whole group throttled.
  return static_cast<int>(std::clamp<int64_t>(quota / period, 1, INT_MAX));
}

}  // namespace

int cores_in_mask() {
  std::array<cpu_set_t, 16> mask{};  // one cpu_set_t stops at 1024 cores
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return 1;
  return CPU_COUNT_S(sizeof mask, mask.data());
}

std::optional<int> cores_in_quota(const std::string& root) {
  std::optional<int> tightest;
  for (const CgroupMount& mount : cpu_cgroup_mounts(root)) {
    std::string folder = mount.folder;
    for (const std::string& step : split("./" + own_cgroup(root, mount), "/")) {
      folder += "/" + step;
      std::optional<int> quota = quota_of(folder, mount.v2);
      if (quota) tightest = std::min(*quota, tightest.value_or(INT_MAX));
    }
  }
  return tightest;
}

}  // namespace sennit::net
