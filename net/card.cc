#include "net/card.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "net/frame.h"

namespace sennit::net {
namespace {

constexpr uint16_t kMagic = 0x6e73;
constexpr int kSpeedUnit = 100;  // Mbit/s
constexpr uint8_t kV6Bit = 0x80;

// The first two fields keep their place in every version.
struct Head {
  uint16_t magic = kMagic;
  uint16_t version = kWireVersion;
  uint32_t checksum = 0;  // of the rest of the head, and the routes
  uint64_t id = 0;
  Secret secret{};
  uint64_t machine_id = 0;
  uint64_t host_id = 0;
  uint32_t mailbox = 0;
  uint16_t port = 0;
  uint8_t shares_memory = 0;
  uint8_t routes = 0;
};

// The address follows.
struct RouteHead {
  uint8_t nic_and_family = 0;
  uint8_t prefix = 0;
  uint16_t speed = 0;
};
static_assert(sizeof(Head) + 3 * (sizeof(RouteHead) + 16) <= kContactBytes);

uint32_t checksum_of(std::span<const std::byte> encoded) {
  return static_cast<uint32_t>(keyed_hash({}, encoded.subspan(offsetof(Head, id))));
}

[[noreturn]] void fail_damaged() {
  fail(Fault::kMismatch, "a peer's address is damaged or is not sennit's; every rank must load sennit");
}

}  // namespace

void encode_contact(const Contact& contact, std::span<std::byte> into) {
  const Card& card = contact.card;
  Head head{.id = card.id,
            .secret = card.secret,
            .machine_id = card.machine_id,
            .host_id = card.host_id,
            .mailbox = contact.mailbox,
            .port = card.port,
            .shares_memory = static_cast<uint8_t>(card.shares_memory)};
  std::ranges::fill(into, std::byte{0});
  size_t used = sizeof head;
  for (const Card::Route& route : card.routes) {
    RouteHead start{static_cast<uint8_t>((route.nic & ~kV6Bit) | (route.address.v6 ? kV6Bit : 0)), route.address.prefix,
                    static_cast<uint16_t>(std::min((route.speed_mbps + kSpeedUnit - 1) / kSpeedUnit, 0xffff))};
    if (used + sizeof start + route.address.size() > into.size() || head.routes == UINT8_MAX) continue;
    std::memcpy(&into[used], &start, sizeof start);
    std::memcpy(&into[used + sizeof start], route.address.bytes.data(), route.address.size());
    used += sizeof start + route.address.size();
    ++head.routes;
  }
  std::memcpy(into.data(), &head, sizeof head);
  head.checksum = checksum_of(into.first(used));
  std::memcpy(into.data(), &head, sizeof head);
}

Contact decode_contact(std::span<const std::byte> bytes) {
  size_t used = 0;
  auto read = [&](void* into, size_t size) {
    if (size > bytes.size() - used) fail_damaged();
    std::memcpy(into, &bytes[used], size);
    used += size;
  };
  Head head;
  read(&head, sizeof head);
  if (head.magic != kMagic) fail_damaged();
  if (head.version != kWireVersion) {
    fail(Fault::kMismatch, "a peer speaks version {} of sennit's wire and this rank version {}; install one release",
         head.version, kWireVersion);
  }
  Card card{head.id, head.secret, head.machine_id, head.host_id, head.port, head.shares_memory != 0, {}};
  for (int i = 0; i < head.routes; ++i) {
    RouteHead start;
    read(&start, sizeof start);
    IpAddress address{.v6 = (start.nic_and_family & kV6Bit) != 0, .prefix = start.prefix};
    read(address.bytes.data(), address.size());
    card.routes.push_back({address, static_cast<uint8_t>(start.nic_and_family & ~kV6Bit), start.speed * kSpeedUnit});
  }
  if (head.checksum != checksum_of(bytes.first(used))) fail_damaged();
  return {std::move(card), head.mailbox};
}

}  // namespace sennit::net
