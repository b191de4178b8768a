#pragma once

#include <memory>
#include <string>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "sennit.h"

namespace sennit::pytorch {

// Blocks until all ranks have come to the store. `gloo_interfaces` is the value of GLOO_SOCKET_IFNAME, or empty.
std::shared_ptr<sennit_group> join(c10d::Store& store, int rank, int size, std::chrono::milliseconds timeout,
                                   const std::string& gloo_interfaces);

}  // namespace sennit::pytorch
