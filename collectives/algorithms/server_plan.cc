// Whether reduction servers take part in a call, and how it is cut for them.
#include <algorithm>
#include <limits>

#include "collectives/algorithms/choice.h"
#include "collectives/algorithms/team.h"
#include "collectives/algorithms/tuning.h"
#include "collectives/servers/messages.h"

namespace sennit {
namespace algorithms {
namespace {

bool insists(const Cluster& cluster) { return cluster.algorithm == AlgorithmChoice::kServers; }

// What rounding a part's ends to cache lines can add, and more.
constexpr uint64_t kSlack = 4 * kCacheLine;

// The most of a block that one lane may have, so that no part outgrows a message or a server's memory.
double largest_lane(const Problem& problem, const Seating& seating, double largest_share) {
  const Cluster& cluster = problem.cluster;
  uint64_t part = std::min(servers::kMostPartBytes, servers::kMostScratchPerPart / (seating.hosts + 1)) - kSlack;
  if (cluster.block_size != 0) part = std::min(part, cluster.block_size);
  uint64_t by_scratch = kScratchBytes / (problem.ranks == seating.hosts ? 2 : cluster.layout.most_per_host + 2);
  return std::min(static_cast<double>(part) / largest_share, static_cast<double>(by_scratch));
}

// A server answers a block only when all of it has come, and then the workers vote. The bytes saved must repay both,
// and the busiest core must keep up with the messages.
bool repays(const Problem& problem, const Seating& seating, const Plan& plan, ServerShare share, double whole) {
  const LinkTuning& link = tuning_of(LinkKind::kNetwork);
  const double rate = worker_mbps(problem.cluster) * kUsableSpeed / 8;
  const auto stride = static_cast<double>(plan.stride);
  double vote = 2.0 * static_cast<double>(levels_of(problem.ranks, kVoteChildren)) * link.latency;
  double on_links = (whole * share.time + stride * share.served) / rate + vote;
  double sent_by_worker = static_cast<double>(plan.servers.count()) + (share.served < 1 ? 2 * (seating.hosts - 1) : 0);
  double on_cores = whole / stride * link.overhead * std::max<double>(sent_by_worker, seating.hosts * seating.lanes);
  return std::max(on_links, on_cores) < whole * (share_with_servers(seating.hosts, 0).time - kLeastServerGain) / rate;
}

}  // namespace

double worker_mbps(const Cluster& cluster) {
  if (cluster.layout.speed_mbps > 0) return cluster.layout.speed_mbps;
  int32_t fastest = kUnknownSpeedMbps;  // guessing low would overload the servers
  for (const ServerHost& server : cluster.servers) fastest = std::max(fastest, server.speed_mbps);
  return fastest;
}

std::vector<double> usable_server_mbps(const Cluster& cluster) {
  std::vector<double> speeds;
  speeds.reserve(cluster.servers.size());
  for (const ServerHost& server : cluster.servers) {
    double speed = server.speed_mbps > 0 ? server.speed_mbps : worker_mbps(cluster);
    auto sharers = static_cast<double>(std::ranges::count(cluster.servers, server.host_id, &ServerHost::host_id));
    bool beside_workers = std::ranges::count(cluster.members, server.host_id, &Member::host_id) > 0;
    speeds.push_back(insists(cluster) ? speed : beside_workers ? 0 : speed / sharers);
  }
  return speeds;
}

std::optional<Plan> plan_with_servers(const Problem& problem, bool rank_order, const ServerSet& lost) {
  const Cluster& cluster = problem.cluster;
  const Seating seating = seating_of(cluster);
  if (problem.shape.collective != Collective::kAllReduce || problem.shape.on_device || problem.empty ||
      (rank_order && seating.hosts != problem.ranks)) {
    return std::nullopt;
  }
  bool may_help = cluster.layout.spans_network() && cluster.algorithm == AlgorithmChoice::kAuto;
  if (!insists(cluster) && !may_help) return std::nullopt;

  Plan plan;
  double capacity = 0;
  double fastest = 0;
  for (size_t server = 0; server < cluster.servers.size(); ++server) {
    double speed = lost[server] ? 0 : cluster.layout.server_mbps[server];
    plan.servers[server] = speed > 0;
    capacity += speed;
    fastest = std::max(fastest, speed);
  }
  if (plan.servers.none()) return std::nullopt;
  const ServerShare share = share_with_servers(seating.hosts, capacity / worker_mbps(cluster));

  // A part of a larger sum has others in flight beside it, which fill the pipeline.
  double whole = static_cast<double>(problem.length) * (problem.shape.sum_bytes != 0 ? kPartsInFlight : 1);
  auto owners = static_cast<double>(plan.servers.count() + (share.served < 1 ? seating.hosts : 0));
  double largest_share = std::max(share.served * fastest / capacity, (1 - share.served) / seating.hosts);
  auto lane =
      static_cast<uint64_t>(std::min(std::max(whole / kThrottledBlocks / seating.lanes, owners * kLeastServedPart),
                                     largest_lane(problem, seating, largest_share)));
  lane = std::max(lane - lane % cutting_unit(lane, problem.element_bytes), problem.element_bytes);
  uint64_t blocks = divide_up(problem.length, lane * seating.lanes);
  if (blocks > std::numeric_limits<uint32_t>::max()) return std::nullopt;

  plan.algorithm = Algorithm::kServed;
  plan.served = share.served;
  plan.throttled = true;
  plan.owners = seating.lanes;
  plan.coding = problem.narrowed ? Coding::kNarrowed : Coding::kPlain;
  plan.stride = piece_size(problem.length, blocks * seating.lanes, problem.element_bytes) * seating.lanes;
  plan.blocks = static_cast<uint32_t>(divide_up(problem.length, plan.stride));
  plan.block_bytes = std::max(plan.stride, kCacheLine);
  plan.window_bytes = window_of(plan, kServedWindowBlocks, kServedWindowBytes);
  plan.streaming = problem.total >= kStreamingBytes;
  return insists(cluster) || repays(problem, seating, plan, share, whole) ? std::optional(plan) : std::nullopt;
}

}  // namespace algorithms

// On one host, servers are only for diagnosis, and then every rank counts as a host.
Seating seating_of(const Cluster& cluster) {
  const Layout& layout = cluster.layout;
  return layout.hosts == 1 ? Seating{cluster.size(), 1} : Seating{layout.hosts, layout.fewest_per_host};
}

std::optional<int> seat_of(const Cluster& cluster, int rank) {
  const Layout& layout = cluster.layout;
  if (layout.hosts == 1) return rank;
  int host = layout.host_of[rank];
  int lane = layout.position_of[rank] - layout.host_starts[host];
  return lane < layout.fewest_per_host ? std::optional(lane * layout.hosts + host) : std::nullopt;
}

}  // namespace sennit
