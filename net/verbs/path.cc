#include "net/verbs/path.h"

#include <algorithm>
#include <tuple>

namespace sennit::net::verbs {
namespace {

using Gid = PortAddress::Gid;

enum Affinity { kSameNetwork, kRouted, kUnreachable };

constexpr uint16_t kFullMember = 0x8000;

bool is_ipv4(const Gid& gid) {
  constexpr std::array<uint8_t, 12> kMapped = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  return std::equal(kMapped.begin(), kMapped.end(), gid.bytes.begin());
}

bool share_bits(const Gid& a, const Gid& b, int bits) {
  for (int bit = 0; bit < std::min(bits, 128); ++bit) {
    if (((a.bytes[bit / 8] ^ b.bytes[bit / 8]) & 0x80 >> bit % 8) != 0) return false;
  }
  return bits > 0;
}

// An InfiniBand subnet is named by the last two bytes of the prefix. The two before them hold the LID under which
// routers know the port.
bool same_subnet(const Gid& a, const Gid& b) { return a.bytes[6] == b.bytes[6] && a.bytes[7] == b.bytes[7]; }
uint16_t routed_lid(const Gid& gid) { return static_cast<uint16_t>(gid.bytes[4] << 8 | gid.bytes[5]); }

Affinity affinity_of(const Gid& a, const Gid& b) {
  if (a.version != b.version) return kUnreachable;
  if (a.version == 0) return same_subnet(a, b) ? kSameNetwork : kRouted;
  if (is_ipv4(a) != is_ipv4(b)) return kUnreachable;
  return share_bits(a, b, std::max(a.prefix, b.prefix)) ? kSameNetwork : kRouted;
}

struct GidPair {
  Affinity affinity;
  size_t leaders;
  size_t followers;
};

std::vector<GidPair> gid_pairs(const PortAddress& leader, const PortAddress& follower) {
  std::vector<GidPair> pairs;
  for (size_t i = 0; i < leader.gid_count && leader.infiniband == follower.infiniband; ++i) {
    for (size_t j = 0; j < follower.gid_count; ++j) {
      Affinity affinity = affinity_of(leader.gids.at(i), follower.gids.at(j));
      if (affinity != kUnreachable) pairs.push_back({affinity, i, j});
    }
  }
  // A family that neither end lists first is a last resort, or NCCL_IB_ADDR_FAMILY would yield to a shared network.
  std::ranges::stable_sort(pairs, {}, [&](const GidPair& pair) {
    bool ipv4 = is_ipv4(leader.gids.at(pair.leaders));
    return std::pair(ipv4 != is_ipv4(leader.gids[0]) && ipv4 != is_ipv4(follower.gids[0]), pair.affinity);
  });
  return pairs;
}

// The indices, at the leader and at the follower, of their first common partition. Two limited members cannot talk.
std::optional<std::pair<uint16_t, uint16_t>> common_partition(const PortAddress& leader, const PortAddress& follower) {
  for (const auto& a : std::span(leader.partitions).first(leader.partition_count)) {
    for (const auto& b : std::span(follower.partitions).first(follower.partition_count)) {
      if ((a.key | kFullMember) == (b.key | kFullMember) && ((a.key | b.key) & kFullMember) != 0) {
        return std::pair(a.index, b.index);
      }
    }
  }
  if (leader.infiniband == 0) return std::pair(0, 0);
  return std::nullopt;
}

Affinity affinity_of(const PortAddress& a, const PortAddress& b) {
  std::vector<GidPair> pairs = gid_pairs(a, b);
  return pairs.empty() || !common_partition(a, b) ? kUnreachable : pairs.front().affinity;
}

}  // namespace

std::vector<Pairing> pair_ports(std::span<const PortAddress> mine, size_t my_own, std::span<const PortAddress> theirs,
                                size_t their_own) {
  struct Candidate {
    Affinity affinity;
    size_t mine;
    size_t theirs;
    bool taken = false;
  };
  std::vector<Candidate> candidates;
  for (size_t i = 0; i < mine.size(); ++i) {
    for (size_t j = 0; j < theirs.size(); ++j) {
      Affinity affinity = affinity_of(mine[i], theirs[j]);
      if (affinity != kUnreachable) candidates.push_back({affinity, i, j});
    }
  }

  std::vector<Pairing> pairings;
  std::vector<int> my_uses(mine.size());
  std::vector<int> their_uses(theirs.size());
  auto take = [&](Candidate& candidate, bool spare) {
    pairings.push_back({static_cast<int>(candidate.mine), static_cast<int>(candidate.theirs), spare});
    candidate.taken = true;
    ++my_uses[candidate.mine];
    ++their_uses[candidate.theirs];
  };
  auto needed = [&](const Candidate& c) {
    return c.mine < my_own && c.theirs < their_own && (my_uses[c.mine] == 0 || their_uses[c.theirs] == 0);
  };
  auto merit = [&](const Candidate& c) {
    return std::tuple(!needed(c), c.affinity, my_uses[c.mine] + their_uses[c.theirs]);
  };
  for (auto best = std::ranges::min_element(candidates, {}, merit); best != candidates.end() && needed(*best);
       best = std::ranges::min_element(candidates, {}, merit)) {
    take(*best, false);
  }

  // It is not known which end's port has failed, so a pairing that replaces both comes first.
  std::ranges::stable_sort(candidates, {}, [](const Candidate& c) {
    return std::tuple(c.affinity, std::max(c.mine, c.theirs), c.mine != c.theirs);
  });
  for (Candidate& candidate : candidates) {
    if (!candidate.taken) take(candidate, true);
  }
  return pairings;
}

std::optional<Path> path_between(const PortAddress& mine, const PortAddress& theirs, bool leads, unsigned attempt) {
  const PortAddress& leader = leads ? mine : theirs;
  const PortAddress& follower = leads ? theirs : mine;
  std::vector<GidPair> pairs = gid_pairs(leader, follower);
  auto partition = common_partition(leader, follower);
  if (pairs.empty() || !partition) return std::nullopt;
  const GidPair& pair = pairs[attempt % pairs.size()];
  Path path{.source = mine.gids.at(leads ? pair.leaders : pair.followers),
            .destination = theirs.gids.at(leads ? pair.followers : pair.leaders),
            .destination_lid = theirs.lid,
            .partition_index = leads ? partition->first : partition->second,
            .mtu = std::min(mine.mtu, theirs.mtu),
            .global = true};
  if (mine.infiniband == 0) return path;
  path.global = pair.affinity == kRouted || mine.needs_global_header != 0 || theirs.needs_global_header != 0;
  if (pair.affinity == kRouted && routed_lid(path.destination) != 0)
    path.destination_lid = routed_lid(path.destination);
  return path;
}

}  // namespace sennit::net::verbs
