#pragma once

#include <memory>
#include <span>

#include "perf/via/gpus.h"
#include "perf/via/nccl_library.h"

namespace sennit::perf {

// With a communicator for each GPU.
std::unique_ptr<Lane> make_nccl_lane(std::span<const Gpu> gpus, std::span<const nccl::Comm> comms,
                                     const Options& options, Job& job);

}  // namespace sennit::perf
