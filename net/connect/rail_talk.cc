#include "net/connect/rail_talk.h"

#include <algorithm>
#include <cstring>

namespace sennit::net {
namespace {

bool is_sound(const PortAddress& port) {
  return port.gid_count <= port.gids.size() && port.partition_count <= port.partitions.size() &&
         port.mtu <= IBV_MTU_4096 && (port.mtu >= IBV_MTU_256 || port.gid_count == 0);
}

// The limits are the widths of these fields in a packet.
bool fits_a_nic(const verbs::ServiceClass& service, const verbs::QueuePair::Address& pair) {
  return service.level < 1 << 4 && service.traffic_class < 1 << 8 && pair.number < 1U << 24;
}

}  // namespace

RailTalk RailTalk::from(std::span<const std::byte> bytes) {
  RailTalk talk;
  if (bytes.size() != sizeof talk) fail_protocol("talk of rails with the wrong size");
  std::memcpy(&talk, bytes.data(), sizeof talk);
  talk.reason.back() = '\0';
  const PortList& ports = talk.ports;
  if (talk.topic > Topic::kNoPath || ports.count > kMostPorts || ports.own > ports.count ||
      !std::ranges::all_of(ports.all(), is_sound) || !fits_a_nic(ports.service, talk.rail.pair)) {
    fail_protocol("malformed talk of rails");
  }
  return talk;
}

}  // namespace sennit::net
