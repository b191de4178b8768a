#include "net/secrecy.h"

#include <sys/random.h>

#include <bit>
#include <cstring>

#include "base/error.h"

namespace sennit::net {

uint64_t random_word() {
  uint64_t word = 0;
  while (word == 0) {
    if (getrandom(&word, sizeof word, 0) < 0 && errno != EINTR) fail_system("get random bytes");
  }
  return word;
}

uint64_t keyed_hash(const Secret& key, std::span<const std::byte> message) {
  std::array<uint64_t, 4> v = {key[0] ^ 0x736f6d6570736575U, key[1] ^ 0x646f72616e646f6dU, key[0] ^ 0x6c7967656e657261U,
                               key[1] ^ 0x7465646279746573U};
  auto mix = [&v](int rounds) {
    auto step = [&v](size_t sum, size_t other, int turn) {
      v[sum] += v[other];
      v[other] = std::rotl(v[other], turn) ^ v[sum];
    };
    for (int round = 0; round < rounds; ++round) {
      step(0, 1, 13);
      step(2, 3, 16);
      v[0] = std::rotl(v[0], 32);
      step(2, 1, 17);
      step(0, 3, 21);
      v[2] = std::rotl(v[2], 32);
    }
  };
  for (size_t offset = 0; offset <= message.size(); offset += 8) {
    size_t left = message.size() - offset;
    uint64_t word = left < 8 ? uint64_t{message.size()} << 56 : 0;
    if (left > 0) std::memcpy(&word, message.data() + offset, left < 8 ? left : 8);
    v[3] ^= word;
    mix(2);
    v[0] ^= word;
  }
  v[2] ^= 0xff;
  mix(4);
  return v[0] ^ v[1] ^ v[2] ^ v[3];
}

}  // namespace sennit::net
