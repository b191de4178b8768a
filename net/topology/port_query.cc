#include "net/topology/port_query.h"

#include <endian.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "net/topology/port_address.h"
#include "net/topology/system_files.h"

namespace sennit::net {
namespace {

// A queue pair names its GID in one byte.
constexpr int kMostGids = 256;

// ibv_port_attr grew by active_speed_ex, for XDR, after the oldest verbs.h that sennit builds with.
struct LongPortAttributes {
  ibv_port_attr known;
  uint32_t room;

  uint32_t extended_speed() const {
    constexpr size_t kOffset = offsetof(ibv_port_attr, port_cap_flags2) + sizeof(uint32_t);
    uint32_t speed = 0;
    std::memcpy(&speed, reinterpret_cast<const char*>(this) + kOffset, sizeof speed);
    return speed;
  }
};

// Where sysfs does not say, the GID counts as what was asked for.
int roce_version_in_sysfs(ibv_context* context, int number, int index, const RdmaSettings& settings) {
  std::string type = read_line(text("{}/ports/{}/gid_attrs/types/{}", context->device->ibdev_path, number, index));
  if (type.empty()) return settings.roce_version;
  return type.ends_with("v2") ? 2 : 1;
}

std::optional<PortAddress::Gid> query_gid(ibv_context* context, int number, int index, const RdmaSettings& settings) {
  const Ibverbs& verbs = Ibverbs::get();
  ibv_gid_entry entry{};
  int status =
      verbs.query_gid_ex != nullptr ? verbs.query_gid_ex(context, number, index, &entry, 0, sizeof entry) : EOPNOTSUPP;
  if (status == ENODATA) return std::nullopt;
  if (status != 0 && verbs.query_gid(context, number, index, &entry.gid) != 0) return std::nullopt;
  PortAddress::Gid gid;
  std::ranges::copy(entry.gid.raw, gid.bytes.begin());
  if (gid.bytes == PortAddress::Gid{}.bytes) return std::nullopt;
  gid.index = index;
  gid.version = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 2 : 1;
  if (status != 0) gid.version = roce_version_in_sysfs(context, number, index, settings);
  return gid;
}

PortTables query_tables(ibv_context* context, int number, const PortState& state, const RdmaSettings& settings) {
  PortTables tables;
  tables.infiniband = state.infiniband();
  for (int index = 0; index < std::min(state.attributes.gid_tbl_len, kMostGids); ++index) {
    if (tables.infiniband && index != 0 && index != settings.routable_gid_index) continue;
    if (std::optional<PortAddress::Gid> gid = query_gid(context, number, index, settings)) tables.gids.push_back(*gid);
  }
  for (int index = 0; index < state.attributes.pkey_tbl_len; ++index) {
    __be16 key = 0;
    bool answered = Ibverbs::get().query_pkey(context, number, index, &key) == 0;
    tables.partition_keys.push_back(answered ? be16toh(key) : 0);
  }
  return tables;
}

}  // namespace

PortState query_port(ibv_context* context, int number) {
  LongPortAttributes answer{};
  verbs_context* extended = verbs_get_ctx_op(context, query_port);
  int status = extended != nullptr
                   ? extended->query_port(context, number, &answer.known, sizeof answer)
                   : Ibverbs::get().query_port(context, number, reinterpret_cast<_compat_ibv_port_attr*>(&answer));
  if (status != 0) fail(Fault::kSystem, "cannot be queried: {}", describe_errno(status > 0 ? status : errno));
  uint32_t speed = answer.extended_speed() != 0 ? answer.extended_speed() : answer.known.active_speed;
  return {answer.known, link_speed_mbps(answer.known.active_width, speed)};
}

PortAddress query_address(ibv_context* context, int number, const PortState& state, const RdmaSettings& settings) {
  std::vector<InterfaceAddress> interfaces;
  if (!state.infiniband()) interfaces = list_interface_addresses();
  PortAddress address = choose_address(query_tables(context, number, state, settings), interfaces, settings);
  address.lid = state.attributes.lid;
  address.mtu = state.attributes.active_mtu;
  address.needs_global_header = !state.infiniband() || (state.attributes.flags & IBV_QPF_GRH_REQUIRED) != 0 ? 1 : 0;
  return address;
}

int link_speed_mbps(uint32_t width_code, uint32_t speed_code) {
  // Each code is one bit. The lanes run from SDR to XDR.
  constexpr std::array kLanes = {1, 4, 8, 12, 2};
  constexpr std::array kLaneMbps = {2'500, 5'000, 10'000, 10'000, 14'000, 25'000, 50'000, 100'000, 200'000};
  size_t width = std::countr_zero(width_code);
  size_t speed = std::countr_zero(speed_code);
  return width < kLanes.size() && speed < kLaneMbps.size() ? kLanes.at(width) * kLaneMbps.at(speed) : 0;
}

}  // namespace sennit::net
