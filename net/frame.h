#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "net/transfer.h"

namespace sennit::net {

static_assert(std::endian::native == std::endian::little, "the wire is little-endian");

// Changes with any layout or meaning on the wire, schedules included.
inline constexpr uint16_t kWireVersion = 3;

// A message up to this size is copied when sent, and its receive grants nothing ahead. Every rail carries it whole.
inline constexpr size_t kSmallMessage = size_t{64} << 10;
// Over verbs, a larger message whose caller has pinned it waits for its grant, and is not copied.
inline constexpr size_t kSmallPinnedMessage = size_t{16} << 10;
inline constexpr size_t kMaxFramePayload = size_t{1} << 20;
// The most that one RDMA write carries. An urgent frame waits behind a few of these.
inline constexpr size_t kMaxPlacedPayload = size_t{512} << 10;

enum class Kind : uint8_t {
  kData = 1,  // `length` bytes at `offset` of a message of `total` bytes
  kAsk,       // the sender has a message of `total` bytes, and neither credit nor a grant for it
  kGrant,     // a receive of `total` bytes is posted; the payload is a Window, if there is one
  kRevoke,    // the message crossed its grant, which is void
  kWithdraw,  // the receive was cancelled, and its window must not be written
  kRailTalk,  // the payload is for the link's RailMaker
  kNotice,    // the payload is for the mailbox `to`
  kProbe,     // is the mailbox `to` still open?
  kClosed,    // the mailbox `from` is not
  kFence,     // the rail of epoch `offset` is dead, and `total` of its frames had arrived
  kPulse,     // an acknowledgement or heartbeat. This and the next are neither numbered nor resent
  kGoodbye,   // the endpoint is closing in good order
};

inline constexpr uint8_t kEager = 1;      // a whole message, sent against credit
inline constexpr uint8_t kAsked = 2;      // an ask for this message was sent, and may still be on its way
inline constexpr uint8_t kAckNow = 4;     // the sender is waiting for the acknowledgement
inline constexpr uint8_t kPlaced = 8;     // the payload was written into the granted window, and does not follow
inline constexpr uint8_t kVoid = 16;      // stands in for a numbered frame whose transfer was cancelled
inline constexpr uint8_t kAlert = 32;     // on a pulse: a lane is stalled, so pulse on all of them at every tick
inline constexpr uint8_t kRetired = 64;   // on a fence: nothing was wrong with the rail
inline constexpr uint8_t kSharing = 128;  // on a pulse: it is about other jobs; see net/sharing/request.h

struct Header {
  Kind kind = Kind::kPulse;
  uint8_t flags = 0;
  uint16_t tag = 0;
  uint32_t length = 0;
  uint32_t number = 0;  // of this frame on its rail, from 1
  uint32_t ack = 0;     // frames received on this rail
  uint32_t credit = 0;  // eager bytes freed on this link, in all
  uint32_t to = 0;
  uint32_t from = 0;
  uint32_t sequence = 0;
  uint32_t block = 0;
  uint32_t shape = 0;
  uint64_t count = 0;
  uint64_t offset = 0;
  uint64_t total = 0;

  static Header about(Kind kind, const Key& key, const Signature& signature = {}, uint64_t total = 0) {
    return {.kind = kind,
            .tag = static_cast<uint16_t>(key.tag),
            .to = key.to,
            .from = key.from,
            .sequence = key.sequence,
            .block = key.block,
            .shape = signature.shape,
            .count = signature.count,
            .total = total};
  }

  Key key() const { return {to, from, sequence, block, tag}; }
  Signature signature() const { return {count, shape}; }
  bool has(uint8_t flag) const { return (flags & flag) != 0; }
  bool numbered() const { return kind < Kind::kPulse; }
  size_t bytes_following() const { return has(kPlaced) ? 0 : length; }
};
static_assert(sizeof(Header) == 64);

// What an eager message costs. The constant covers the receiver's record of it.
constexpr uint32_t credit_for(uint64_t bytes) { return static_cast<uint32_t>(bytes) + 128; }

[[noreturn]] inline void fail_protocol(std::string_view what) {
  fail(Fault::kPeerLost, "it sent a damaged frame ({})", what);
}

}  // namespace sennit::net
