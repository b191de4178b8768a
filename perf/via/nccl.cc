// --via nccl: the installed NCCL, on GPUs.
#include <algorithm>
#include <cstdlib>
#include <limits>

#include "perf/numbers.h"
#include "perf/via/nccl_lane.h"

namespace sennit::perf {
namespace {

// What NCCL may need on a GPU for each rank.
constexpr uint64_t kReservePerRank = uint64_t{2} << 30;

// Whether local processes take turns on the GPUs, for lack of one each or because they were all given the same.
bool shares_gpus(const Options& options) {
  if (options.local_ranks < 2) return false;
  return options.first_device || options.local_ranks * options.ranks_per_process() > gpu::device_count();
}

class NcclVia final : public Via {
 public:
  NcclVia(const Options& options, Job& job) : options_(options), job_(job) {
    int count = options.ranks_per_process();
    int first = options.first_device.value_or(job.place_on_host() * count);
    if (shares_gpus(options) && !options.first_device && count <= cuda_.devices) first %= cuda_.devices / count * count;
    if (first + count > cuda_.devices) {
      stop(Exit::kUnavailable,
           "Invalid number of GPUs: {} requested but only {} were found; lower -t, -g or the "
           "processes per host, or let --ranks share GPUs",
           first + count, cuda_.devices);
    }
    check_flags();
    for (int index = first; index < first + count; ++index) open_gpu(index);
  }

  ~NcclVia() override {
    for (const GpuRank& rank : ranks_) {
      if (rank.comm != nullptr) nccl_.ncclCommDestroy.unchecked(rank.comm);
    }
  }

  std::string description() const override {
    return text("NCCL {}.{}.{}, NCCL_NET_PLUGIN={}{}", nccl_.version / 10000, nccl_.version / 100 % 100,
                nccl_.version % 100, variable("NCCL_NET_PLUGIN").value_or("(unset)"),
                shares_gpus(options_) ? "; processes share GPUs, each as a node of its own" : "");
  }

  std::vector<std::string> shared_terms() const override {
    return {text("NCCL and a GPU {} 8-bit floats", has_float8_ ? "with" : "without")};
  }

  int nccl_version() const override { return nccl_.version; }
  Device device(int local_rank) const override { return ranks_[local_rank].device; }
  bool has_float8() const override { return has_float8_; }
  bool exchanges_in_place() const override { return true; }

  uint64_t memory_per_rank() const override {
    uint64_t part = std::numeric_limits<uint64_t>::max();
    for (const GpuRank& rank : ranks_) part = std::min(part, memory_of(rank).free);
    if (shares_gpus(options_)) part /= options_.local_ranks;
    return part - std::min(part / 2, kReservePerRank);
  }

  int64_t device_memory_used() const override {
    int64_t most = 0;
    for (const GpuRank& rank : ranks_) {
      Memory memory = memory_of(rank);
      most = std::max(most, static_cast<int64_t>(memory.total - memory.free));
    }
    return most;
  }

  void connect() override {
    gpu::UniqueId id{};
    if (job_.first_rank() == 0) nccl_.ncclGetUniqueId(&id);
    check(sennit_broadcast(job_.peers(), &id, &id, sizeof(id), SENNIT_UINT8, 0, 0, nullptr));
    int threads = options_.parallel_init != 0 ? options_.threads : 1;
    int each = options_.ranks_per_process() / threads;
    job_.in_parallel(threads, [&](int thread) {
      nccl_group([&] {
        for (int local = thread * each; local < (thread + 1) * each; ++local) join(id, local);
      });
    });
  }

  std::unique_ptr<Lane> open_lane(int thread) override {
    size_t count = options_.ranks_per_thread;
    return make_nccl_lane(std::span(ranks_).subspan(thread * count, count), options_, job_);
  }

 private:
  struct Memory {
    size_t free = 0;
    size_t total = 0;
  };

  void check_flags() const {
    if (options_.device_implementation != 0) {
      stop(Exit::kUnavailable, "-D (--device_implementation) {} is not available: these programs hold no GPU kernels",
           options_.device_implementation);
    }
    if (options_.graph_launches > 0 && options_.null_stream != 0) {
      stop(Exit::kUsage, "-G (--cudagraph) cannot capture the default stream; drop -y 1");
    }
    auto require = [this](bool wanted, std::string_view flag, int version) {
      if (!wanted || nccl_.version >= version) return;
      stop(Exit::kUnavailable, "{} needs NCCL 2.{} or later, not version {}", flag, version / 100 % 100, nccl_.version);
    };
    require(options_.registration == kRegistered, "-R 1", 21900);
    require(options_.registration == kSymmetric, "-R 2", 22700);
    require(options_.cta_policy >= 0, "-x", 22700);
    require(options_.cta_policy == 2, "-x 2", 22800);
  }

  void open_gpu(int index) {
    int device = 0;
    cuda_.cuDeviceGet(&device, index);
    auto attribute = [&](int which) {
      int value = 0;
      cuda_.cuDeviceGetAttribute(&value, which, device);
      return value;
    };
    std::array<char, 256> name{};
    cuda_.cuDeviceGetName(name.data(), static_cast<int>(name.size() - 1), device);
    std::string bus =
        text("{:04x}:{:02x}:{:02x}", attribute(gpu::kPciDomain), attribute(gpu::kPciBus), attribute(gpu::kPciDevice));
    ranks_.push_back({.device = {index, bus, name.data()}});
    cuda_.cuDevicePrimaryCtxRetain(&ranks_.back().context, device);
    has_float8_ = has_float8_ && nccl_.version >= 22400 && attribute(gpu::kComputeMajor) >= 9;
  }

  Memory memory_of(const GpuRank& rank) const {
    Memory memory;
    cuda_.cuCtxSetCurrent(rank.context);
    cuda_.cuMemGetInfo_v2(&memory.free, &memory.total);
    return memory;
  }

  void join(const gpu::UniqueId& id, int local) {
    GpuRank& rank = ranks_[local];
    cuda_.cuCtxSetCurrent(rank.context);
    if (options_.cta_policy < 0) return nccl_.ncclCommInitRank(&rank.comm, job_.ranks(), id, job_.first_rank() + local);
    gpu::Config config{.cta_policy = options_.cta_policy};
    nccl_.ncclCommInitRankConfig(&rank.comm, job_.ranks(), id, job_.first_rank() + local, &config);
  }

  const gpu::Cuda& cuda_ = gpu::cuda();
  const gpu::Nccl& nccl_ = gpu::nccl();
  const Options& options_;
  Job& job_;
  std::vector<GpuRank> ranks_;
  bool has_float8_ = true;
};

}  // namespace

std::unique_ptr<Via> make_nccl_via(const Options& options, Job& job) { return std::make_unique<NcclVia>(options, job); }

ViaKind default_via() { return gpu::device_count() > 0 ? ViaKind::kNccl : ViaKind::kEngine; }

void separate_if_sharing_gpus(const Options& options, int process) {
  if (options.via != ViaKind::kNccl || !shares_gpus(options)) return;
  std::string identity = text("{}-{}", variable("NCCL_HOSTID").value_or(host_name()), process);
  setenv("NCCL_HOSTID", identity.c_str(), 1);  // neither sennit nor NCCL has started
}

}  // namespace sennit::perf
