#pragma once

#include <memory>

#include "net/progress/poller.h"
#include "net/rail.h"
#include "net/shm/segment.h"

namespace sennit::net::shm {

// The memory for one rail. Rings are smaller for a rank that already has many peers. Throws.
Descriptor create_memory(size_t peers_so_far);

// Throws unless this is such memory.
std::unique_ptr<Segment> map_memory(const Descriptor& memory);

// A rail over that memory, and the socket whose handshake passed it.
std::unique_ptr<Rail> make_rail(Poller& poller, Descriptor socket, std::unique_ptr<Segment> memory, bool dialled);

}  // namespace sennit::net::shm
