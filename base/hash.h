#pragma once

#include <cstdint>
#include <string_view>

namespace sennit {

// 64-bit FNV-1a. Unlike std::hash it is the same in every build, so hosts can compare it. Not for secrets.
constexpr uint64_t stable_hash(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return hash;
}

}  // namespace sennit
