#pragma once

#include <memory>
#include <span>

#include "perf/via/gpu.h"
#include "perf/via/via.h"

namespace sennit::perf {

struct GpuRank {
  Device device;
  gpu::Context context = nullptr;
  gpu::Comm comm = nullptr;
};

// Brackets NCCL calls that must be issued together.
template <class Calls>
void nccl_group(const Calls& calls) {
  gpu::nccl().ncclGroupStart();
  calls();
  gpu::nccl().ncclGroupEnd();
}

std::unique_ptr<Lane> make_nccl_lane(std::span<const GpuRank> ranks, const Options& options, Job& job);

}  // namespace sennit::perf
