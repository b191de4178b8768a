// Where a packet goes, and whether it is taken there. A packet that is addressed wrongly is dropped in silence.
#include <algorithm>
#include <cstring>

#include "tests/fake_verbs/fabric.h"

namespace fake_verbs {
namespace {

uint16_t word_at(const ibv_gid& gid, int byte) { return static_cast<uint16_t>(gid.raw[byte] << 8 | gid.raw[byte + 1]); }
uint16_t subnet_of(const Jack& jack) { return word_at(parse_gid(jack.gids.at(0)), 6); }

bool has_gid(const Jack& jack, const ibv_gid& wanted, ibv_gid_type type) {
  return std::ranges::any_of(jack.gids, [&](const Gid& gid) {
    return !gid.address.empty() && gid.type == type && std::memcmp(parse_gid(gid).raw, wanted.raw, 16) == 0;
  });
}

bool leads_to(const Path& path, const Jack& to) {
  const Jack& from = *path.from;
  const ibv_ah_attr& address = path.given.ah_attr;
  if (from.infiniband != to.infiniband) return false;
  if (address.is_global != 0) {
    size_t index = address.grh.sgid_index;
    if (index >= from.gids.size() || from.gids[index].address.empty()) return false;
    if (!has_gid(to, address.grh.dgid, from.gids[index].type)) return false;
  }
  if (!from.infiniband) return true;
  if (address.dlid == 0) return false;
  if (subnet_of(from) == subnet_of(to)) return address.dlid == to.lid;
  return address.is_global != 0 && address.grh.hop_limit > 1 && address.dlid == word_at(address.grh.dgid, 4);
}

uint16_t partition_of(const Path& path) {
  const auto& table = path.from->partitions;
  return path.given.pkey_index < table.size() ? table[path.given.pkey_index] : 0;
}

// Two limited members of a partition cannot talk.
bool share_partition(uint16_t one, uint16_t other) {
  constexpr uint16_t kFull = 0x8000;
  return (one & ~kFull) != 0 && (one & ~kFull) == (other & ~kFull) && ((one | other) & kFull) != 0;
}

bool carries(const Jack& jack, ibv_mtu mtu) { return jack.active && !jack.silent && mtu <= jack.mtu; }

}  // namespace

Jack* addressee(const Path& path) {
  for (Card& card : fabric.cards) {
    for (Jack& jack : card.jacks) {
      if (leads_to(path, jack)) return &jack;
    }
  }
  return nullptr;
}

QueuePair* receiver(const Path& path) {
  const Jack* to = addressee(path);
  if (to == nullptr || path.from->cannot_reach.contains(to)) return nullptr;
  if (!carries(*path.from, path.given.path_mtu) || !carries(*to, path.given.path_mtu)) return nullptr;
  if (to->needs_global_header && path.given.ah_attr.is_global == 0) return nullptr;
  auto found = to->card->pairs.find(path.given.dest_qp_num);
  if (found == to->card->pairs.end()) return nullptr;
  const Path& back = found->second->path;
  if (back.from != to || (back.given.qp_state != IBV_QPS_RTR && back.given.qp_state != IBV_QPS_RTS)) return nullptr;
  if (back.given.dest_qp_num != path.number || addressee(back) != path.from) return nullptr;
  return share_partition(partition_of(path), partition_of(back)) ? found->second : nullptr;
}

}  // namespace fake_verbs
