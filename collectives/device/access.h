#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "base/error.h"
#include "net/pinned.h"

// What a call on device buffers has beyond one on host memory.
namespace sennit::device {

// The point in a caller's stream after which an operation may touch its buffers.
struct Start {
  std::optional<Error> failure;  // may be read once `reached`
  std::atomic<bool> reached{false};
};

struct Memory {
  // Pinned host memory, which the GPU reaches at the same address. NCCL mixes it with GPU memory in one call.
  bool on_host = false;
  // Null unless RDMA ports can reach it.
  std::shared_ptr<net::Pinned> pinned;
};

struct Access {
  // Null on every rank or on none: the buffers are ready, and so is each rank that has made the call.
  std::shared_ptr<const Start> start;
  Memory input;
  Memory output;
};

}  // namespace sennit::device
