#pragma once

#include "net/ibverbs.h"

namespace sennit::net {

// The ways in which an RDMA device can register GPU memory.
struct GpuDirect {
  bool peer_memory = false;
  bool dma_buffers = false;
};

// Neither, on a host without NVIDIA's driver. Loads the driver's library, but does not start CUDA.
GpuDirect probe_gpu_direct(ibv_context* context);

}  // namespace sennit::net
