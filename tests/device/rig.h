#pragma once

#include <functional>
#include <vector>

#include "collectives/c_api_internal.h"
#include "kernels/cuda/driver.h"
#include "tests/collectives/job.h"
#include "tests/collectives/trial.h"
#include "tests/fake_cuda/control.h"

// Jobs whose ranks are threads, each with a stand-in GPU of its own.
namespace sennit::test {

inline constexpr uint64_t kMiB = uint64_t{1} << 20;

// A rank, which has no current context.
struct GpuRank : Rank {
  explicit GpuRank(Rank& plain);
  ~GpuRank();

  void* stream() const { return own_stream.get(); }
  void synchronize(void* other = nullptr) const;
  // The next operation takes device buffers.
  void on_stream(void* other = nullptr) const;
  // Loads and allocates, and returns when all ranks have.
  void warm_up() const;
  void destroy_group();

  cuda::Context context;
  cuda::OwnedStream own_stream;

 private:
  Rank& plain_;
};

// Device memory of int32, in which element i starts as first + i.
class Numbers {
 public:
  Numbers(const GpuRank& rank, size_t count, int32_t first);

  int32_t* data() const { return reinterpret_cast<int32_t*>(memory_.get()); }
  size_t size() const { return count_; }
  // As a kernel would.
  void set(int32_t first) const;
  testing::AssertionResult are(int32_t first, int32_t step) const;
  // Whether it is the sum over the ranks of buffers that started at their rank.
  testing::AssertionResult are_summed() const { return are(ranks_ * (ranks_ - 1) / 2, ranks_); }

  // In place.
  sennit_status sum(void* stream, sennit_request** request, int priority = 0) const;
  sennit_request* start_sum(void* stream, int priority = 0) const;

 private:
  sennit_group* group_;
  int ranks_;
  size_t count_;
  cuda::DeviceMemory memory_;
};

// Without RDMA unless the settings turn it on. Afterwards nothing may be left on the GPUs.
void run_on_gpus(JobSpec spec, const std::function<void(GpuRank&)>& body, fake_cuda::Options options = {});

// Puts each rank on a host of its own, or on the one that `hosts` names for it.
JobSpec on_hosts(JobSpec spec, std::string_view hosts = "abcdefgh");

// The case on device buffers, checked against the trial's own reference.
void run_on_device(const GpuRank& rank, const Case& what);

// The case on host memory and on device buffers, from the same inexact values. Gives up unless all bits are equal.
void compare_with_host(const GpuRank& rank, const Case& what);

// Drives progress for a moment. For an operation that must not end yet.
bool stays_open(sennit_request* request);

}  // namespace sennit::test
