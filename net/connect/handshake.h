#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "net/card.h"
#include "net/link/link.h"

// How a stream becomes a rail, on every transport:
//   1. The listener sends a challenge: its endpoint's id and a nonce. A dialler that reached the wrong endpoint stops.
//   2. The dialler sends a greeting, sealed with the listener's secret and that nonce.
//   3. The listener answers with a greeting of its own, sealed with the same secret and the dialler's nonce.
// So each end proves that it holds the secret without sending it, and no greeting can be used twice.
namespace sennit::net {

struct Challenge {
  uint32_t magic = 0x746e6e73;
  uint32_t version = kWireVersion;
  uint64_t id = 0;
  uint64_t nonce = 0;

  bool comes_from(uint64_t endpoint) const {
    return magic == Challenge().magic && version == kWireVersion && id == endpoint;
  }
};

enum class Verdict : uint32_t {
  kHello,     // the dialler's greeting
  kWelcome,   // the stream is a rail now
  kCrossed,   // both ends dialled at once, and the other stream wins
  kNoMemory,  // the listener cannot use the shared memory that came with the greeting
  kGone,      // the listener has given up the link that the dialler means
};

struct Greeting {
  Verdict verdict = Verdict::kHello;
  uint64_t epoch = 0;         // of the rail; random, and so the dialler's nonce too
  uint64_t peer_session = 0;  // the other end's session as the sender knows it, or 0
  Terms terms;
  Card card;
};

using SealedGreeting = std::array<std::byte, 640>;

// Hides the greeting, which carries the sender's own secret, and signs it.
SealedGreeting seal(const Greeting& greeting, const Secret& secret, uint64_t nonce);

// Nothing unless it was sealed with this secret and nonce.
std::optional<Greeting> unseal(const SealedGreeting& sealed, const Secret& secret, uint64_t nonce);

}  // namespace sennit::net
