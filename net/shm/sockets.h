#pragma once

#include <cstdint>

#include "base/descriptor.h"

// The Unix sockets through which two processes pass a segment, wake each other and notice each other's death. Their
// names are abstract, so nothing is left in any file system.
namespace sennit::net::shm {

// Both give an empty descriptor, with errno set, on failure.
Descriptor listen(uint64_t endpoint);
Descriptor dial(uint64_t endpoint);

// Memory is shared only within one user.
bool same_user(int socket);

}  // namespace sennit::net::shm
