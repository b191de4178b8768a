// How groups are formed. Every shared decision later rests on what the members exchange here.
#include <algorithm>
#include <map>
#include <numeric>

#include "base/hash.h"
#include "base/log.h"
#include "collectives/device/pins.h"
#include "collectives/group.h"
#include "collectives/signature.h"

namespace sennit {
namespace {

// What each member tells all others. It has no padding, so no stray memory is sent.
struct Introduction {
  uint64_t host_id = 0;
  uint64_t kernel_id = 0;
  uint64_t block_size = 0;
  uint64_t servers = 0;  // a digest of their names; 0 for none
  int32_t kernel_cores = 0;
  int32_t speed_mbps = 0;
  int32_t own_rdma_mbps = 0;   // of the ports that it stripes over
  int32_t host_rdma_mbps = 0;  // of all its host's ports
  int32_t radix = 0;
  AlgorithmChoice algorithm = AlgorithmChoice::kAuto;
  uint8_t deterministic = 0;
  uint8_t shares_memory = 0;
  uint8_t loopback_only = 0;
  uint8_t gpu_direct = 0;
  Wire wire = Wire::kExact;
  std::array<uint8_t, 6> unused{};
};
static_assert(std::has_unique_object_representations_v<Introduction>);

uint64_t digest_of(const std::vector<HostPort>& servers) {
  std::string names;
  for (const HostPort& server : servers) names += text("{}:{},", server.host, server.port);
  return servers.empty() ? 0 : stable_hash(names);
}

Introduction introduce(const net::Endpoint& endpoint) {
  const Settings& settings = endpoint.settings();
  const net::Host& host = endpoint.host();
  return {.host_id = host.host_id,
          .kernel_id = host.kernel_id,
          .block_size = settings.block_size,
          .servers = digest_of(settings.servers),
          .kernel_cores = host.kernel_cores,
          .speed_mbps = net::total_mbps(host.nics),
          .own_rdma_mbps = net::total_mbps(std::span(host.rdma_ports).first(host.own_ports)),
          .host_rdma_mbps = net::total_mbps(host.rdma_ports),
          .radix = settings.radix,
          .algorithm = settings.algorithm,
          .deterministic = static_cast<uint8_t>(settings.deterministic),
          .shares_memory = static_cast<uint8_t>(endpoint.card().shares_memory),
          .loopback_only = static_cast<uint8_t>(endpoint.card().routes.empty()),
          .gpu_direct = static_cast<uint8_t>(device::offers_gpu_direct(endpoint)),
          .wire = settings.wire};
}

// Every member sees the same introductions, so all throw alike.
void require_same_settings(const std::vector<Introduction>& all) {
  auto require_same = [&](std::string_view name, auto value_of) {
    for (size_t rank = 1; rank < all.size(); ++rank) {
      if (value_of(all[rank]) == value_of(all[0])) continue;
      fail(Fault::kMismatch, "{} is {} on rank 0 but {} on rank {}; set it alike on all ranks", name, value_of(all[0]),
           value_of(all[rank]), rank);
    }
  };
  require_same("SENNIT_DETERMINISTIC", [](const Introduction& one) { return int{one.deterministic}; });
  require_same("SENNIT_WIRE", [](const Introduction& one) { return name_of(one.wire); });
  require_same("SENNIT_ALGORITHM", [](const Introduction& one) { return algorithm_setting(one.algorithm, one.radix); });
  require_same("SENNIT_SERVERS", [](const Introduction& one) {
    return one.servers != 0 ? text("a list with digest {:08x}", one.servers >> 32) : "unset";
  });
  require_same("SENNIT_BLOCK_SIZE",
               [](const Introduction& one) { return one.block_size > 0 ? std::to_string(one.block_size) : "unset"; });
}

Cluster cluster_of(const std::vector<Introduction>& all) {
  // Plans reckon with a host's speed, which over verbs is that of the ports that its members use between them.
  bool verbs = std::ranges::all_of(all, [](const Introduction& one) { return one.own_rdma_mbps > 0; });
  std::map<uint64_t, int64_t> used_mbps;
  for (const Introduction& one : all) used_mbps[one.host_id] += one.own_rdma_mbps;
  Cluster cluster;
  for (const Introduction& one : all) {
    auto rdma_mbps = static_cast<int32_t>(std::min<int64_t>(used_mbps[one.host_id], one.host_rdma_mbps));
    cluster.members.push_back({one.host_id, one.kernel_id, std::max(one.kernel_cores, 1),
                               verbs ? rdma_mbps : one.speed_mbps, one.shares_memory != 0, one.loopback_only != 0});
  }
  cluster.over_verbs = verbs;
  cluster.deterministic = all[0].deterministic != 0;
  cluster.algorithm = all[0].algorithm;
  cluster.radix = all[0].radix;
  cluster.block_size = all[0].block_size;
  cluster.wire = all[0].wire;
  prepare(cluster);
  return cluster;
}

// Empty if there are none. Ranks of one host share memory, which a GPU's cannot pass through.
std::vector<bool> gpu_direct_peers(const std::vector<Introduction>& all, const Introduction& mine) {
  std::vector<bool> peers;
  peers.reserve(all.size());
  for (const Introduction& one : all) {
    peers.push_back(mine.gpu_direct != 0 && one.gpu_direct != 0 && one.host_id != mine.host_id);
  }
  return std::ranges::count(peers, true) > 0 ? peers : std::vector<bool>();
}

// It changes results, so it is said at the usual level, but only once by a process.
void announce_narrow_wire() {
  static std::atomic<bool> announced{false};
  if (announced.exchange(true)) return;
  log(LogLevel::kWarn,
      "SENNIT_WIRE=bf16 is on: float32 sums of 1 MiB or more in host memory travel as bfloat16, and are rounded to it");
}

template <class Record>
std::vector<Record> gather_all(Group& group, const Record& mine) {
  std::vector<Record> all(group.size());
  Call call;
  call.shape.collective = Collective::kAllGather;
  call.shape.count = sizeof mine;
  call.input = &mine;
  call.output = all.data();
  group.run(call);
  return all;
}

}  // namespace

net::Contact Group::contact() const { return {endpoint().card(), roster_.mailbox()}; }

int Group::ranks_on_host() const {
  return static_cast<int>(std::ranges::count(cluster_.members, cluster_.members[rank()].host_id, &Member::host_id));
}

void Group::join(std::span<const net::Contact> members, int rank) {
  if (members.empty() || members.size() > kMostRanks || rank < 0 || static_cast<size_t>(rank) >= members.size()) {
    fail(Fault::kInvalidArgument, "rank {} of {} is not possible; a group has 1 to {} ranks", rank, members.size(),
         kMostRanks);
  }
  if (members[rank].card.id != endpoint().card().id || members[rank].mailbox != roster_.mailbox()) {
    fail(Fault::kInvalidArgument, "the address given for rank {} is not that rank's own; are the ranks in order?",
         rank);
  }
  {
    net::Endpoint::Lock lock = endpoint().lock();
    roster_.enrol(members, rank);
    // Until the members have met, plans can depend on their number alone.
    cluster_.members.assign(members.size(), {});
    prepare(cluster_);
    ++generation_;
    watchdog_.set_timeout(endpoint().settings().startup_limit());
    tell_members();
    endpoint().flush();
  }
  agree();
  set_timeout(endpoint().settings().timeout);
}

void Group::agree() {
  std::vector<Introduction> all = gather_all(*this, introduce(endpoint()));
  // A member goes on only once all have the introductions, so that a failure so far is everybody's.
  run({});
  require_same_settings(all);
  Cluster cluster = cluster_of(all);
  if (cluster.wire == Wire::kBfloat16 && rank() == 0 && size() > 1) announce_narrow_wire();
  std::vector<servers::Posting> postings = find_servers(cluster);
  const net::Host& host = endpoint().host();
  auto neighbours = std::ranges::count(all, host.kernel_id, &Introduction::kernel_id);

  net::Endpoint::Lock lock = endpoint().lock();
  cluster_ = std::move(cluster);
  roster_.set_gpu_direct(gpu_direct_peers(all, all[rank()]));
  if (!postings.empty()) use_servers(postings);
  ++generation_;
  if (neighbours > host.kernel_cores) endpoint().expect_crowding();
  if (postings.empty()) return;
  // No member may tell of a lost server before all know their servers.
  lock.unlock();
  run({});
  lock = endpoint().lock();
  pool_.start_watching();
}

std::unique_ptr<Group> Group::split(int color, int key) {
  struct Choice {
    int32_t color;
    int32_t key;
    uint32_t mailbox;
  };
  std::unique_ptr<Group> child = color >= 0 ? std::make_unique<Group>(engine_) : nullptr;
  std::vector<Choice> choices = gather_all(*this, Choice{color, key, child ? child->roster_.mailbox() : 0});
  if (!child) return nullptr;

  std::vector<int> ranks(size());
  std::iota(ranks.begin(), ranks.end(), 0);
  std::erase_if(ranks, [&](int parent_rank) { return choices[parent_rank].color != color; });
  std::ranges::stable_sort(ranks, {}, [&](int parent_rank) { return choices[parent_rank].key; });
  std::vector<net::Contact> members;
  members.reserve(ranks.size());
  for (int parent_rank : ranks) members.push_back({roster_.contact(parent_rank).card, choices[parent_rank].mailbox});
  child->join(members, static_cast<int>(std::ranges::find(ranks, rank()) - ranks.begin()));
  return child;
}

}  // namespace sennit
