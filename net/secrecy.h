#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace sennit::net {

using Secret = std::array<uint64_t, 2>;

// From the kernel's generator. Never zero.
uint64_t random_word();

// SipHash-2-4. It is written out here because a crypto library would be loaded into every user's process for it.
uint64_t keyed_hash(const Secret& key, std::span<const std::byte> message);

}  // namespace sennit::net
