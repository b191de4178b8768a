#include "perf/via/gpus.h"

#include <algorithm>
#include <array>
#include <limits>

namespace sennit::perf {
namespace {

using cuda::driver;

// What NCCL or the engine may need on a GPU for each rank.
constexpr uint64_t kReservePerRank = uint64_t{2} << 30;

int count_gpus() {
  int count = 0;
  try {
    driver().cuDeviceGetCount(&count);
  } catch (const Error& error) {
    stop(Exit::kCuda, "{}; --via engine, collnet and ring need no GPU for host memory", error.what());
  }
  return count;
}

int gpus_if_any() {
  try {
    return count_gpus();
  } catch (const Failure&) {
    return 0;
  }
}

Gpu open_gpu(int index) {
  cuda::Device device = 0;
  driver().cuDeviceGet(&device, index);
  auto attribute = [&](int which) {
    int value = 0;
    driver().cuDeviceGetAttribute(&value, which, device);
    return value;
  };
  std::array<char, 256> name{};
  driver().cuDeviceGetName(name.data(), static_cast<int>(name.size() - 1), device);
  std::string bus =
      text("{:04x}:{:02x}:{:02x}", attribute(cuda::kPciDomain), attribute(cuda::kPciBus), attribute(cuda::kPciDevice));
  return {{index, bus, name.data()}, cuda::primary_context(index), attribute(cuda::kComputeMajor)};
}

struct Memory {
  size_t free = 0;
  size_t total = 0;
};

Memory memory_of(const Gpu& gpu) {
  Memory memory;
  on_gpu(gpu, [&] { driver().cuMemGetInfo_v2(&memory.free, &memory.total); });
  return memory;
}

}  // namespace

bool shares_gpus(const Options& options) {
  if (options.local_ranks < 2) return false;
  return options.first_device || options.local_ranks * options.ranks_per_process() > gpus_if_any();
}

ViaKind default_via(const Options& options) {
  return options.buffers != Buffers::kHost && gpus_if_any() > 0 ? ViaKind::kNccl : ViaKind::kEngine;
}

Gpus::Gpus(const Options& options, const Job& job) : options_(options) {
  int found = count_gpus();
  int count = options.ranks_per_process();
  int first = options.first_device.value_or(job.place_on_host() * count);
  if (shares_gpus(options) && !options.first_device && count <= found) first %= found / count * count;
  if (first + count > found) {
    stop(Exit::kUnavailable,
         "Invalid number of GPUs: {} requested but only {} were found; lower -t, -g or the processes per host, or let "
         "--ranks share GPUs",
         first + count, found);
  }
  for (int index = first; index < first + count; ++index) gpus_.push_back(with_cuda([&] { return open_gpu(index); }));
}

std::span<const Gpu> Gpus::of_thread(int thread) const {
  size_t count = options_.ranks_per_thread;
  return all().subspan(thread * count, count);
}

uint64_t Gpus::memory_per_rank() const {
  uint64_t part = std::numeric_limits<uint64_t>::max();
  for (const Gpu& gpu : gpus_) part = std::min(part, memory_of(gpu).free);
  if (shares_gpus(options_)) part /= options_.local_ranks;
  return part - std::min(part / 2, kReservePerRank);
}

int64_t Gpus::memory_used() const {
  int64_t most = 0;
  for (const Gpu& gpu : gpus_) {
    Memory memory = memory_of(gpu);
    most = std::max(most, static_cast<int64_t>(memory.total - memory.free));
  }
  return most;
}

GpuLane::GpuLane(std::span<const Gpu> gpus, const Options& options, Job& job)
    : gpus_(gpus), timeout_(options.timeout), job_(job), streams_(gpus.size()) {
  if (options.null_stream == 0)
    for_each_slot([&](size_t slot) { streams_[slot] = cuda::make_stream(gpu(slot).context); });
}

std::byte* GpuLane::allocate(int slot, uint64_t bytes) {
  return buffers_.emplace_back(with_cuda([&] { return cuda::allocate_device(gpu(slot).context, bytes); })).get();
}

void GpuLane::zero(int slot, std::byte* memory, uint64_t bytes) {
  on_gpu(gpu(slot), [&] {
    driver().cuMemsetD8Async(cuda::address_of(memory), 0, bytes, stream(slot));
    driver().cuStreamSynchronize(stream(slot));
  });
}

void GpuLane::write(int slot, std::byte* memory, std::span<const std::byte> data) {
  on_gpu(gpu(slot), [&] {
    driver().cuMemcpyHtoDAsync_v2(cuda::address_of(memory), data.data(), data.size(), stream(slot));
    driver().cuStreamSynchronize(stream(slot));
  });
}

void GpuLane::read(int slot, const std::byte* memory, std::span<std::byte> data) {
  on_gpu(gpu(slot), [&] {
    driver().cuMemcpyDtoHAsync_v2(data.data(), cuda::address_of(memory), data.size(), stream(slot));
    driver().cuStreamSynchronize(stream(slot));
  });
}

void GpuLane::wait_for_streams() {
  Patience patience(job_, timeout_);
  for_each_slot([&](size_t slot) {
    while (!driver().cuStreamQuery.ready(stream(slot))) {
      check_work();
      patience.idle();
    }
  });
}

}  // namespace sennit::perf
