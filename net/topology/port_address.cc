#include "net/topology/port_address.h"

#include <algorithm>

#include "base/error.h"
#include "base/rdma_settings.h"
#include "base/split.h"

namespace sennit::net {
namespace {

using Gid = PortAddress::Gid;

constexpr std::array<uint8_t, 12> kIpv4Mark = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr uint16_t kDefaultPartition = 0xffff;

IpAddress ip_of(const Gid& gid) {
  if (!std::equal(kIpv4Mark.begin(), kIpv4Mark.end(), gid.bytes.begin())) return {true, 128, gid.bytes};
  return {false, 32, {gid.bytes[12], gid.bytes[13], gid.bytes[14], gid.bytes[15]}};
}

// Drivers show an empty entry as zeros, or as the link-local prefix alone.
bool is_empty(const Gid& gid) {
  constexpr std::array<uint8_t, 16> kPrefixAlone = {0xfe, 0x80};
  return gid.bytes == Gid{}.bytes || gid.bytes == kPrefixAlone;
}

std::string list_of(std::span<const Gid> gids) {
  std::string list;
  for (const Gid& gid : gids) append_listed(list, text("{} ({}, v{})", gid.index, describe(gid), gid.version));
  return list.empty() ? "none" : list;
}

// Keeps the GIDs that are `wanted`, unless there are none.
template <class Predicate>
void prefer(std::vector<Gid>& gids, Predicate wanted) {
  if (std::ranges::any_of(gids, wanted)) std::erase_if(gids, [&](const Gid& gid) { return !wanted(gid); });
}

std::vector<Gid> infiniband_gids(std::span<const Gid> table, const RdmaSettings& settings) {
  auto has_floating_lid = [&](const Gid& gid) {
    return gid.index == settings.routable_gid_index && (gid.bytes[4] | gid.bytes[5]) != 0;
  };
  auto found = std::ranges::find_if(table, has_floating_lid);
  if (found == table.end()) found = std::ranges::find(table, 0, &Gid::index);
  if (found == table.end()) fail(Fault::kSystem, "has no GID; check the subnet manager");
  return {{found->bytes, found->index, 64, 0}};
}

void keep_range(std::vector<Gid>& gids, const RdmaSettings& settings) {
  std::optional<Network> range = parse_network(settings.address_range);
  // As in NCCL, a range says nothing about the other family, if that was asked for.
  if (!range || settings.family == (range->v6 ? AddressFamily::kIpv4 : AddressFamily::kIpv6)) return;
  IpAddress network{range->v6, range->prefix, range->bytes};
  auto inside = [&](const Gid& gid) { return network.network_contains(ip_of(gid)); };
  if (std::ranges::none_of(gids, inside)) {
    fail(Fault::kInvalidArgument, "has no GID in NCCL_IB_ADDR_RANGE={}; its GIDs are {}", settings.address_range,
         list_of(gids));
  }
  prefer(gids, inside);
}

std::vector<Gid> roce_gids(std::vector<Gid> gids, const RdmaSettings& settings) {
  if (settings.gid_index) {
    auto found = std::ranges::find(gids, *settings.gid_index, &Gid::index);
    if (found != gids.end()) return {*found};
    fail(Fault::kInvalidArgument, "has no GID at NCCL_IB_GID_INDEX={}; unset it, or name one of its GIDs: {}",
         *settings.gid_index, list_of(gids));
  }
  if (gids.empty()) fail(Fault::kSystem, "has no GID; give its network interface an address in this namespace");
  keep_range(gids, settings);
  prefer(gids, [&](const Gid& gid) { return gid.version == settings.roce_version; });
  prefer(gids, [](const Gid& gid) { return !ip_of(gid).is_link_local(); });
  bool v6_first = settings.family == AddressFamily::kIpv6;
  auto others =
      std::stable_partition(gids.begin(), gids.end(), [&](const Gid& gid) { return ip_of(gid).v6 == v6_first; });
  // The other family keeps a place, for peers that have nothing else.
  constexpr size_t kRoom = std::tuple_size_v<decltype(PortAddress::gids)>;
  if (others != gids.end() && others - gids.begin() >= ptrdiff_t{kRoom}) gids[kRoom - 1] = *others;
  gids.resize(std::min(gids.size(), kRoom));
  return gids;
}

// All links have the same link-local network, so its prefix would tell a peer nothing.
uint8_t prefix_of(const Gid& gid, std::span<const InterfaceAddress> interfaces) {
  IpAddress ip = ip_of(gid);
  auto found = std::ranges::find_if(interfaces, [&](const auto& entry) { return entry.address.same_address(ip); });
  if (found == interfaces.end() || ip.is_link_local()) return 0;
  return found->address.prefix + (ip.v6 ? 0 : 8 * kIpv4Mark.size());
}

void choose_partitions(PortAddress& address, const PortTables& tables, const RdmaSettings& settings) {
  std::vector<uint16_t> keys = tables.partition_keys;
  if (keys.empty() && !tables.infiniband) keys = {kDefaultPartition};
  std::string valid;
  for (size_t index = 0; index < keys.size(); ++index) {
    if ((keys[index] & 0x7fff) == 0) continue;
    append_listed(valid, text("{} ({:#06x})", index, keys[index]));
    bool wanted = !settings.partition_index || static_cast<size_t>(*settings.partition_index) == index;
    if (wanted && address.partition_count < address.partitions.size()) {
      address.partitions.at(address.partition_count++) = {keys[index], static_cast<uint16_t>(index)};
    }
  }
  if (address.partition_count > 0) return;
  if (valid.empty()) fail(Fault::kSystem, "is in no partition; check the subnet manager");
  fail(Fault::kInvalidArgument, "has no partition key at index NCCL_IB_PKEY={}; unset it, or name one of: {}",
       settings.partition_index.value_or(0), valid);
}

}  // namespace

PortAddress choose_address(const PortTables& tables, std::span<const InterfaceAddress> interfaces,
                           const RdmaSettings& settings) {
  std::vector<Gid> filled = tables.gids;
  std::erase_if(filled, is_empty);
  PortAddress address;
  address.infiniband = tables.infiniband ? 1 : 0;
  for (Gid gid : tables.infiniband ? infiniband_gids(filled, settings) : roce_gids(filled, settings)) {
    if (!tables.infiniband) gid.prefix = prefix_of(gid, interfaces);
    address.gids.at(address.gid_count++) = gid;
  }
  choose_partitions(address, tables, settings);
  return address;
}

std::string describe(const PortAddress::Gid& gid) { return ip_of(gid).to_string(); }

}  // namespace sennit::net
