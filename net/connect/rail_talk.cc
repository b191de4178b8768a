#include "net/connect/rail_talk.h"

#include <algorithm>
#include <cstring>

namespace sennit::net {

RailTalk RailTalk::from(std::span<const std::byte> bytes) {
  RailTalk talk;
  if (bytes.size() != sizeof talk) fail_protocol("talk of rails with the wrong size");
  std::memcpy(&talk, bytes.data(), sizeof talk);
  talk.reason.back() = '\0';
  auto sound = [](const PortAddress& port) {
    return port.gid_count <= port.gids.size() && port.partition_count <= port.partitions.size() &&
           port.mtu <= IBV_MTU_4096;
  };
  const PortList& ports = talk.ports;
  if (talk.topic > Topic::kNoPath || ports.count > kMostPorts || ports.own > ports.count ||
      !std::ranges::all_of(ports.all(), sound)) {
    fail_protocol("malformed talk of rails");
  }
  return talk;
}

}  // namespace sennit::net
