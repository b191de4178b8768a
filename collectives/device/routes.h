#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "collectives/schedule.h"

// How the messages of a schedule get between a GPU and the network. A pure function.
namespace sennit::device {

struct Route {
  enum class Kind : uint8_t {
    kInPlace,    // the network uses the step's own memory. Also every step that is no message, and empty ones
    kStaged,     // through a slot of pinned memory
    kForwarded,  // a send from the slot that its data was received into
  };
  Kind kind = Kind::kInPlace;
  uint64_t slot = 0;   // where the message lies in the block's pinned memory
  uint32_t owner = 0;  // of a staged send: the first step that sends this slot, which is filled once for all of them
};

// `in_place` says whether the network can use a step's own memory. Returns the bytes of pinned memory that the
// block needs.
uint64_t plan_routes(const Schedule& schedule, const std::function<bool(const Step&)>& in_place,
                     std::vector<Route>& into);

}  // namespace sennit::device
