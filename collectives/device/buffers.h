#pragma once

#include <optional>
#include <string_view>

#include "kernels/cuda/driver.h"

// What the driver says of a caller's pointers and streams. Call these without the endpoint's lock.
namespace sennit::device {

// The allocation that an address lies in. All zero for memory that CUDA does not know.
struct Allocation {
  unsigned type = 0;
  int ordinal = 0;
  cuda::Address begin = 0;  // of the reserved addresses, which need not all be mapped
  size_t bytes = 0;
  uint64_t id = 0;                  // never used again in this process
  cuda::Context context = nullptr;  // null for cuMemMap and for memory pools
  unsigned managed = 0;

  static Allocation at(cuda::Address address);
  bool on_gpu() const { return type == cuda::kDeviceMemory; }
};

// Nothing for no bytes. Throws unless all of them are device memory of one allocation. `name` is for the message.
std::optional<Allocation> examine(const void* data, uint64_t bytes, std::string_view name);

// Throws unless the GPU reaches this host memory at its own address.
void require_mapped(const void* data);

int ordinal_of(cuda::Context context);

// The context that a stream belongs to. For a default stream it is the current one, or if that is missing or not on the
// GPU `ordinal`, that GPU's primary context. Throws if the stream is another GPU's, or is being captured.
cuda::Context context_of(cuda::Stream stream, std::optional<int> ordinal);

}  // namespace sennit::device
