// --via nccl: the installed NCCL, on GPUs.
#include <algorithm>
#include <cstdlib>

#include "perf/numbers.h"
#include "perf/via/nccl_lane.h"

namespace sennit::perf {
namespace {

class NcclVia final : public Via {
 public:
  NcclVia(const Options& options, Job& job) : options_(options), job_(job) { check_flags(); }

  ~NcclVia() override {
    for (nccl::Comm comm : comms_) {
      if (comm != nullptr) nccl_.ncclCommDestroy.unchecked(comm);
    }
  }

  std::string description() const override {
    return text("NCCL {}.{}.{}, NCCL_NET_PLUGIN={}{}", nccl_.version / 10000, nccl_.version / 100 % 100,
                nccl_.version % 100, variable("NCCL_NET_PLUGIN").value_or("(unset)"),
                shares_gpus(options_) ? "; processes share GPUs, each as a node of its own" : "");
  }

  std::vector<std::string> shared_terms() const override {
    return {text("NCCL and a GPU {} 8-bit floats", has_float8() ? "with" : "without")};
  }

  int nccl_version() const override { return nccl_.version; }
  Device device(int local_rank) const override { return gpus_.all()[local_rank].device; }
  bool exchanges_in_place() const override { return true; }
  uint64_t memory_per_rank() const override { return gpus_.memory_per_rank(); }
  int64_t device_memory_used() const override { return gpus_.memory_used(); }

  bool may_narrow() const override { return true; }
  bool has_float8() const override {
    return nccl_.version >= 22400 &&
           std::ranges::all_of(gpus_.all(), [](const Gpu& gpu) { return gpu.compute_major >= 9; });
  }

  void connect() override {
    nccl::UniqueId id{};
    if (job_.first_rank() == 0) nccl_.ncclGetUniqueId(&id);
    check(sennit_broadcast(job_.peers(), &id, &id, sizeof(id), SENNIT_UINT8, 0, 0, nullptr));
    int threads = options_.parallel_init != 0 ? options_.threads : 1;
    int each = options_.ranks_per_process() / threads;
    job_.in_parallel(threads, [&](int thread) {
      nccl::group([&] {
        for (int local = thread * each; local < (thread + 1) * each; ++local) join(id, local);
      });
    });
  }

  std::unique_ptr<Lane> open_lane(int thread) override {
    size_t count = options_.ranks_per_thread;
    return make_nccl_lane(gpus_.of_thread(thread), std::span(comms_).subspan(thread * count, count), options_, job_);
  }

 private:
  void check_flags() const {
    if (options_.device_implementation != 0) {
      stop(Exit::kUnavailable,
           "-D (--device_implementation) {} is not available: these programs have no kernels for NCCL's device API",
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

  // What nccl-tests asks for, with or without flags.
  nccl::Config config() const {
    nccl::Config config{.nvlink_scheduling = 1};
    if (options_.cta_policy >= 0) config.cta_policy = options_.cta_policy;
    if (options_.collective == Collective::kSendReceive) config.most_peers = 2;
    return config;
  }

  void join(const nccl::UniqueId& id, int local) {
    int rank = job_.first_rank() + local;
    on_gpu(gpus_.all()[local], [&] {
      // Before 2.27 a Config has none of those fields.
      if (nccl_.version < 22700) return nccl_.ncclCommInitRank(&comms_[local], job_.ranks(), id, rank);
      nccl::Config wanted = config();
      nccl_.ncclCommInitRankConfig(&comms_[local], job_.ranks(), id, rank, &wanted);
    });
  }

  const Options& options_;
  Job& job_;
  Gpus gpus_{options_, job_};
  const nccl::Library& nccl_ = nccl::library();
  std::vector<nccl::Comm> comms_ = std::vector<nccl::Comm>(gpus_.all().size());
};

}  // namespace

std::unique_ptr<Via> make_nccl_via(const Options& options, Job& job) { return std::make_unique<NcclVia>(options, job); }

void separate_if_sharing_gpus(const Options& options, int process) {
  if (options.via != ViaKind::kNccl || !shares_gpus(options)) return;
  std::string identity = text("{}-{}", variable("NCCL_HOSTID").value_or(host_name()), process);
  setenv("NCCL_HOSTID", identity.c_str(), 1);  // neither sennit nor NCCL has started
}

}  // namespace sennit::perf
