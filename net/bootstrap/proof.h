#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "net/secrecy.h"

// How the two ends of a rendezvous show each other that they have the user's secret, without sending it.
namespace sennit::net::bootstrap {

// Blanks do not count, since a secret often comes from a file. Nothing if there is no other text.
std::optional<Secret> secret_from(std::string words);

// Each end draws one for each connection, so no proof is good twice.
struct Nonces {
  uint64_t rank_zeros = 0;
  uint64_t callers = 0;
};

enum class Prover : uint64_t { kCaller, kRankZero };

// The body of a kProof. It starts with the caller's nonce.
std::string prove(const Secret& secret, Prover prover, const Nonces& nonces);
bool is_proof(std::string_view body, const Secret& secret, Prover prover, const Nonces& nonces);

}  // namespace sennit::net::bootstrap
