#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "kernels/cuda/abi.h"
#include "net/endpoint.h"

namespace sennit {

namespace device {
class Gpu;
}

// A rank's endpoint, and what the schedulers of all its groups share. Used under the endpoint's lock.
class Engine {
 public:
  Engine(const Settings& settings, net::Host host);
  ~Engine();

  net::Endpoint& endpoint() { return endpoint_; }

  // Made on first use, and kept as long as the engine. Call it without the lock.
  device::Gpu& gpu(cuda::Context context);

  // Orders operations by age, across groups. A ticket is a send's age, with its low bits left for a block's number.
  static constexpr int kBlockBits = 20;
  uint64_t next_ticket() { return ++tickets_ << kBlockBits; }

  // The scratch memory of all blocks in flight.
  uint64_t scratch_bytes() const { return scratch_bytes_; }
  void add_scratch(uint64_t bytes) { scratch_bytes_ += bytes; }
  void remove_scratch(uint64_t bytes) { scratch_bytes_ -= bytes; }

 private:
  net::Endpoint endpoint_;
  uint64_t tickets_ = 0;
  uint64_t scratch_bytes_ = 0;
  std::mutex gpus_mutex_;
  std::vector<std::unique_ptr<device::Gpu>> gpus_;
};

}  // namespace sennit
