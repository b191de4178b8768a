#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "kernels/cuda/driver.h"
#include "net/pinned.h"

namespace sennit::device {

// Scratch memory on the GPU, and pinned host memory for staging. Both are handed out together, in units: a unit is a
// byte of the first and two of the second. Not thread-safe.
class Arena {
 public:
  static constexpr uint64_t kAlignment = 256;

  struct Lease {
    Arena* arena = nullptr;
    uint64_t offset = 0;
    uint64_t units = 0;

    std::byte* scratch() const { return arena->scratch_.get() + offset; }
    std::byte* staging() const { return arena->staging_.get() + 2 * offset; }
  };

  static uint64_t aligned(uint64_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }
  static uint64_t units_for(uint64_t scratch_bytes, uint64_t staging_bytes);

  Arena(cuda::Context context, uint64_t units);

  std::optional<Lease> lease(uint64_t units);
  void give_back(const Lease& lease);
  uint64_t used() const { return used_; }

  net::LastingMemory scratch() const { return {.data = scratch_.get(), .bytes = units_, .on_gpu = true}; }
  net::LastingMemory staging() const { return {.data = staging_.get(), .bytes = 2 * units_}; }

  // For RDMA ports. Either may be null.
  void keep_pins(std::shared_ptr<net::Pinned> scratch, std::shared_ptr<net::Pinned> staging);
  net::Pinned* scratch_pin() const { return scratch_pin_.get(); }
  net::Pinned* staging_pin() const { return staging_pin_.get(); }

 private:
  struct Gap {
    uint64_t offset;
    uint64_t units;
  };

  uint64_t units_;
  uint64_t used_ = 0;
  std::vector<Gap> gaps_;  // in order, and never adjacent
  cuda::DeviceMemory scratch_;
  cuda::PinnedMemory staging_;
  std::shared_ptr<net::Pinned> scratch_pin_;
  std::shared_ptr<net::Pinned> staging_pin_;
};

}  // namespace sennit::device
