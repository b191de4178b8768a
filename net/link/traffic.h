#pragma once

#include <cstdint>

namespace sennit::net {

// What all of an endpoint's rails through one device have done. Bytes are payload, and count again when sent again.
struct Traffic {
  uint64_t sent = 0;
  uint64_t received = 0;
  uint64_t losses = 0;  // of rails, other than by a peer's goodbye
};

}  // namespace sennit::net
