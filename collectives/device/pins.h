#pragma once

#include <map>
#include <mutex>

#include "collectives/device/buffers.h"
#include "net/endpoint.h"

namespace sennit::device {

// Whether this rank offers GPUDirect to its peers. Calls no CUDA.
bool offers_gpu_direct(const net::Endpoint& endpoint);

// Registers one GPU's memory with an endpoint's RDMA ports, an allocation at a time. What cannot be registered is
// staged instead, which is each rank's own affair. Thread-safe. Call it with the GPU's context current, and without the
// endpoint's lock.
class Pins {
 public:
  Pins(net::Endpoint& endpoint, int ordinal);

  // Whether the GPU may see a port's writes later than the host hears of them.
  bool needs_flush() const { return needs_flush_; }

  // For memory that outlives the result. Null if it has to be staged.
  std::shared_ptr<net::Pinned> pin(const net::LastingMemory& memory);

  // The same for a caller's memory, which is remembered until its buffer id shows that it was freed.
  std::shared_ptr<net::Pinned> find_or_pin(const Allocation& allocation);

 private:
  struct Entry {
    uint64_t id = 0;
    std::shared_ptr<net::Pinned> pinned;
  };

  std::shared_ptr<net::Pinned> pin_or_throw(net::LastingMemory memory);
  void forget_one_if_freed();
  void note_staging(std::string_view reason);

  net::Endpoint& endpoint_;
  const int ordinal_;
  bool by_address_ = false;
  bool by_dma_buffer_ = false;
  bool needs_flush_ = true;
  std::once_flag noted_;

  std::mutex mutex_;
  std::map<cuda::Address, Entry> entries_;
  cuda::Address last_checked_ = 0;
};

}  // namespace sennit::device
