#pragma once

#include <array>
#include <span>
#include <string>

#include "net/verbs/rail.h"

// How two ends make a verbs rail, over a link that already has some rail:
//   1. Each tells the other its ports, and again whenever they change.
//   2. The end with the lower id, the leader, pairs the ports, and for each rail makes a queue pair and offers it.
//   3. The follower connects a queue pair of its own to it, and accepts.
//   4. The leader connects, and writes. The follower answers that write. An end adopts the rail when it hears the
//   other.
// Either end may refuse at any step.
namespace sennit::net {

// One end's ports.
struct PortList {
  std::array<PortAddress, kMostPorts> addresses{};
  uint32_t version = 0;
  verbs::ServiceClass service;
  uint8_t count = 0;  // 0: this end will never have a rail
  uint8_t own = 0;
  PortSet up = 0;
  uint8_t insists = 0;  // SENNIT_TRANSPORT=verbs
  uint32_t unused = 0;

  std::span<const PortAddress> all() const { return std::span(addresses).first(count); }
  bool is_up(int port) const { return (up >> port & 1) != 0; }
};

struct RailTalk {
  enum class Topic : uint8_t { kPorts, kOffer, kAcceptance, kRefusal, kNoPath };

  // Throws unless the bytes are a well-formed one.
  static RailTalk from(std::span<const std::byte> bytes);

  void set_reason(const std::string& text) { text.copy(reason.data(), reason.size() - 1); }
  std::string get_reason() const { return printable(reason.data()); }

  Topic topic = Topic::kPorts;
  uint8_t leaders_port = 0;
  uint8_t followers_port = 0;
  uint8_t blame = 0;  // for a refusal
  uint32_t attempt = 0;
  uint64_t epoch = 0;
  uint64_t followers_version = 0;  // of the ports from which the leader chose
  verbs::RailAddress rail{};
  PortList ports{};
  std::array<char, 512> reason{};  // for a refusal, or for a lack of ports
};
static_assert(std::has_unique_object_representations_v<RailTalk> && sizeof(RailTalk) <= kMaxNoticeBytes);

}  // namespace sennit::net
