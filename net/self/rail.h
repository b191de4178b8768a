#pragma once

#include <memory>

#include "net/buffer_pool.h"
#include "net/progress/poller.h"
#include "net/rail.h"

namespace sennit::net::self {

// The rail of an endpoint's link to itself, for ranks that share a process. It is one-sided: granted data is copied
// once, straight into the receiver's window.
std::unique_ptr<Rail> make_rail(Poller& poller, BufferPool& buffers);

}  // namespace sennit::net::self
