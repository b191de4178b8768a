#pragma once

#include <span>
#include <vector>

#include "base/error.h"
#include "kernels/cuda/driver.h"
#include "perf/via/via.h"

// What the paths on device memory have in common.
namespace sennit::perf {

struct Gpu {
  Device device;
  cuda::Context context = nullptr;
  int compute_major = 0;
};

// Runs `action`, whose failures are CUDA's.
template <class Action>
auto with_cuda(const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    throw Failure(Exit::kCuda, error.what());
  }
}

// The same, with the GPU current on this thread, where it stays: NCCL looks for it there.
template <class Action>
auto on_gpu(const Gpu& gpu, const Action& action) {
  return with_cuda([&] {
    cuda::driver().cuCtxSetCurrent(gpu.context);
    return action();
  });
}

// Whether local processes take turns on the GPUs, for lack of one each or because they were all given the same.
bool shares_gpus(const Options& options);

// A GPU for each rank of this process.
class Gpus {
 public:
  Gpus(const Options& options, const Job& job);

  std::span<const Gpu> all() const { return gpus_; }
  std::span<const Gpu> of_thread(int thread) const;
  uint64_t memory_per_rank() const;
  int64_t memory_used() const;

 private:
  const Options& options_;
  std::vector<Gpu> gpus_;
};

// A stream on each slot's GPU.
class GpuLane : public Lane {
 public:
  GpuLane(std::span<const Gpu> gpus, const Options& options, Job& job);

  std::byte* allocate(int slot, uint64_t bytes) override;
  void zero(int slot, std::byte* memory, uint64_t bytes) final;
  void write(int slot, std::byte* memory, std::span<const std::byte> data) final;
  void read(int slot, const std::byte* memory, std::span<std::byte> data) final;

 protected:
  const Gpu& gpu(size_t slot) const { return gpus_[slot]; }
  cuda::Stream stream(size_t slot) const { return streams_[slot].get(); }

  // Calls action(slot) with each slot's GPU current.
  template <class Action>
  void for_each_slot(const Action& action) const {
    for (size_t slot = 0; slot < gpus_.size(); ++slot) on_gpu(gpus_[slot], [&] { action(slot); });
  }

  // Polls, since a stream whose peer is gone may never end.
  void wait_for_streams();
  // Called meanwhile, to throw if the work has failed.
  virtual void check_work() const {}

 private:
  std::span<const Gpu> gpus_;
  int timeout_;
  Job& job_;
  std::vector<cuda::OwnedStream> streams_;
  std::vector<cuda::DeviceMemory> buffers_;
};

}  // namespace sennit::perf
