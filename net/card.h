#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "net/address.h"
#include "net/secrecy.h"

namespace sennit::net {

// All that is needed to reach an endpoint and be admitted by it. Whoever holds a card belongs to the job, so cards
// travel only through the job's own rendezvous, and are never logged.
struct Card {
  struct Route {
    IpAddress address;
    uint8_t nic = 0;  // routes with the same number share a NIC
    int speed_mbps = 0;
  };

  uint64_t id = 0;
  Secret secret{};
  uint64_t machine_id = 0;
  uint64_t host_id = 0;
  uint16_t port = 0;  // 0: not listening for TCP
  bool shares_memory = false;
  std::vector<Route> routes;  // best first; never loopback
};

// An endpoint's mailbox, as others name it.
struct Contact {
  Card card;
  uint32_t mailbox = 0;
};

// Enough for at least three routes. Leaves a caller 8 bytes of NCCL's 128-byte handle.
inline constexpr size_t kContactBytes = 120;

// Fills all of `into`, which has at least kContactBytes. The worst routes are left out if they do not fit.
void encode_contact(const Contact& contact, std::span<std::byte> into);

// Throws if the bytes are damaged or come from another wire version.
Contact decode_contact(std::span<const std::byte> bytes);

}  // namespace sennit::net
