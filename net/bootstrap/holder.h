#pragma once

#include "base/descriptor.h"

namespace sennit::net::bootstrap {

enum class Holder {
  kUnknown,   // the other end is not on this host, or the kernel does not say
  kThisUser,  // or root, who can read this process anyway
  kAnotherUser,
  kNobody,  // it has been closed, or not yet accepted
};

// Who has the other end of a connected TCP stream. TCP has no SO_PEERCRED, so this asks as `ss` does.
Holder holder_of_other_end(const Descriptor& stream);

// A closed end counts too: what it sent can still be read, and anybody may have sent it.
inline bool leads_to_another_user(const Descriptor& stream) {
  Holder holder = holder_of_other_end(stream);
  return holder == Holder::kAnotherUser || holder == Holder::kNobody;
}

}  // namespace sennit::net::bootstrap
