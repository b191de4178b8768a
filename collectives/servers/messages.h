#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

// What a group and a reduction server tell each other. Each is sent as it lies in memory, and has no padding.
namespace sennit::servers {

inline constexpr uint32_t kVersion = 1;

// A server's scratch memory for one part: an operand from every host, and the result.
inline constexpr uint64_t kMostScratchPerPart = uint64_t{4} << 20;
inline constexpr uint64_t kMostPartBytes = uint64_t{256} << 10;

// Of the messages to and from a server.
inline constexpr uint32_t kPartTag = 1;

// Rank 0's question at the door. The ranks that send to servers have seats: those of one lane, host after host, then
// those of the next. The versions keep their place in every release.
struct Application {
  uint32_t version = kVersion;
  uint32_t wire_version = 0;
  uint32_t hosts = 0;
  uint32_t lanes = 0;
  uint32_t over_verbs = 0;  // all its ranks use RDMA
};

// The answer.
struct Offer {
  int32_t speed_mbps = 0;  // nominal, of the links that this group will use; 0 if unknown
  int32_t unused = 0;
  std::array<std::byte, 256> contact{};  // of the group's own mailbox there
};

// A notice from a seat.
struct Order {
  enum class Kind : uint8_t {
    kHello,
    kSum,  // the part is on its way, and there is room for its result
    kLeave,
  };

  uint64_t signature_count = 0;
  uint32_t signature_shape = 0;
  uint32_t seat = 0;
  uint32_t mailbox = 0;  // the sender's
  uint32_t sequence = 0;
  uint32_t block = 0;
  uint32_t bytes = 0;
  uint32_t divisor = 1;
  int32_t priority = 0;
  Kind kind = Kind::kHello;
  uint8_t type = 0;
  uint8_t op = 0;
  std::array<uint8_t, 5> unused{};
};

static_assert(std::has_unique_object_representations_v<Application> &&
              std::has_unique_object_representations_v<Offer> && std::has_unique_object_representations_v<Order>);

}  // namespace sennit::servers
