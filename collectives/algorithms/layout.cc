#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "collectives/algorithms/choice.h"

namespace sennit {
namespace {

void group_by_host(const std::vector<Member>& members, Layout& layout) {
  std::unordered_map<uint64_t, int> index_of;
  std::vector<int> sizes;
  for (const Member& member : members) {
    auto [entry, is_new] = index_of.try_emplace(member.host_id, static_cast<int>(sizes.size()));
    if (is_new) sizes.push_back(0);
    layout.host_of.push_back(entry->second);
    layout.position_of.push_back(sizes[entry->second]++);
  }
  layout.hosts = static_cast<int>(sizes.size());
  layout.fewest_per_host = std::ranges::min(sizes);
  layout.most_per_host = std::ranges::max(sizes);
  layout.host_starts.resize(sizes.size() + 1);
  std::partial_sum(sizes.begin(), sizes.end(), layout.host_starts.begin() + 1);
  layout.by_host.resize(members.size());
  for (size_t rank = 0; rank < members.size(); ++rank) {
    layout.position_of[rank] += layout.host_starts[layout.host_of[rank]];
    layout.by_host[layout.position_of[rank]] = static_cast<int>(rank);
  }
}

double most_ranks_per_core(const std::vector<Member>& members) {
  struct Kernel {
    double ranks = 0;
    int32_t cores = 1;
  };
  std::unordered_map<uint64_t, Kernel> kernels;
  for (const Member& member : members) {
    Kernel& kernel = kernels[member.kernel_id];
    kernel.ranks += 1;
    kernel.cores = std::max(kernel.cores, member.kernel_cores);
  }
  double most = 0;
  for (const auto& [id, kernel] : kernels) most = std::max(most, kernel.ranks / kernel.cores);
  return most;
}

}  // namespace

void prepare(Cluster& cluster) {
  const std::vector<Member>& members = cluster.members;
  Layout& layout = cluster.layout = {};
  if (members.empty()) return;
  group_by_host(members, layout);
  layout.ranks_per_core = most_ranks_per_core(members);
  for (const Member& member : members) {
    bool slower = layout.speed_mbps == 0 || member.speed_mbps < layout.speed_mbps;
    if (member.speed_mbps > 0 && slower) layout.speed_mbps = member.speed_mbps;
  }
  if (std::ranges::all_of(members, &Member::shares_memory)) layout.within_host = LinkKind::kSharedMemory;
  if (std::ranges::all_of(members, &Member::loopback_only)) layout.across_hosts = LinkKind::kLoopback;
  layout.server_mbps = algorithms::usable_server_mbps(cluster);
}

}  // namespace sennit
