#pragma once

#include <optional>
#include <string_view>

#include "net/ibverbs.h"
#include "net/topology/machine.h"

namespace sennit::net {

// The ways in which an RDMA device can register GPU memory.
struct GpuDirect {
  bool peer_memory = false;
  bool dma_buffers = false;
};

// Neither, on a host without NVIDIA's driver. Loads the driver's library, but does not start CUDA.
GpuDirect probe_gpu_direct(ibv_context* context);

// How far a GPU may be from a port under this value of NCCL_NET_GDR_LEVEL. Nothing if it turns GPUDirect off.
std::optional<Distance> gpu_direct_reach(std::string_view level);

}  // namespace sennit::net
