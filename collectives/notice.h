#pragma once

#include <cstdint>

namespace sennit {

// What the members of a group tell each other outside any operation.
struct Notice {
  enum class Kind : int32_t {
    kFailure,     // `rank` failed the group with the fault `value`. The error's text follows
    kRollCall,    // `rank` asks who has not started the collective `sequence`, for the `value`th time
    kLate,        // `rank` had not
    kServerLost,  // the reduction server numbered `value` is given up. The cause follows
  };

  Kind kind = Kind::kFailure;
  int32_t rank = 0;
  int32_t value = 0;
  uint32_t sequence = 0;
};

}  // namespace sennit
