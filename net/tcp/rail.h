#pragma once

#include <memory>

#include "net/progress/poller.h"
#include "net/rail.h"

namespace sennit::net::tcp {

// A rail over a connected socket whose handshake has ended.
std::unique_ptr<Rail> make_rail(Poller& poller, Descriptor socket);

}  // namespace sennit::net::tcp
