#pragma once

#include <string>

#include "collectives/shape.h"
#include "net/transfer.h"

// Every message carries its call's signature, so ranks that disagree find out without a round of negotiation.
namespace sennit {

// A signature has this many bits for the root.
inline constexpr int kMostRanks = 1 << 18;

net::Signature signature_of(const Shape& shape);

// Of every part of a held all-reduce.
net::Signature held_signature_of(const Shape& shape, uint64_t block_count);

// For example "all-reduce of 1000 float32 (sum)". The signature may be a peer's.
std::string describe(const net::Signature& signature);

}  // namespace sennit
