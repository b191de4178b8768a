#include "net/bootstrap/proof.h"

#include <array>

#include "net/bootstrap/protocol.h"

namespace sennit::net::bootstrap {
namespace {

using Proof = std::array<uint64_t, 3>;

Proof proof_of(const Secret& secret, Prover prover, const Nonces& nonces) {
  auto sign = [&](uint64_t half) {
    std::array words = {nonces.rank_zeros, nonces.callers, static_cast<uint64_t>(prover), half};
    return keyed_hash(secret, std::as_bytes(std::span(words)));
  };
  return {nonces.callers, sign(0), sign(1)};
}

}  // namespace

std::optional<Secret> secret_from(std::string words) {
  std::erase_if(words, [](char letter) { return std::string_view(" \t\r\n").find(letter) != std::string_view::npos; });
  if (words.empty()) return std::nullopt;
  std::span<const std::byte> bytes = std::as_bytes(std::span(words));
  return Secret{keyed_hash({1, 0}, bytes), keyed_hash({2, 0}, bytes)};
}

std::string prove(const Secret& secret, Prover prover, const Nonces& nonces) {
  return bytes_of(proof_of(secret, prover, nonces));
}

bool is_proof(std::string_view body, const Secret& secret, Prover prover, const Nonces& nonces) {
  auto given = read_plain<Proof>(body);
  Proof right = proof_of(secret, prover, nonces);
  // No early exit, whose timing would tell how much was right.
  return body.size() == sizeof given && ((given[0] ^ right[0]) | (given[1] ^ right[1]) | (given[2] ^ right[2])) == 0;
}

}  // namespace sennit::net::bootstrap
