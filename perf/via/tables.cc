// --via ring and --via collnet: a plugin's tables, called as NCCL calls them.
#include <algorithm>
#include <bit>
#include <set>

#include "base/wire.h"
#include "perf/numbers.h"
#include "perf/via/collnet_proxy.h"
#include "perf/wire.h"

namespace sennit::perf {
namespace {

constexpr int kMostChannels = 64;
// Any number serves as a communicator's identity, if its ranks agree.
constexpr uint64_t kCommunicator = 0x70657266'00000000;

Geometry read_geometry() {
  Geometry geometry;
  int64_t least = integer_variable("NCCL_MIN_NCHANNELS", 0, kMostChannels).value_or(0);
  int64_t most = integer_variable("NCCL_MAX_NCHANNELS", 1, kMostChannels).value_or(kMostChannels);
  geometry.channels = static_cast<int>(std::max(std::min<int64_t>(geometry.channels, most), least));
  if (auto bytes = integer_variable("NCCL_BUFFSIZE", 4096, 64 << 20)) geometry.buffer_bytes = *bytes;
  if (!std::has_single_bit(geometry.buffer_bytes)) {
    stop(Exit::kUsage, "NCCL_BUFFSIZE={} is not valid; use a power of 2", geometry.buffer_bytes);
  }
  return geometry;
}

using Reductions = std::set<std::pair<DataType, ReduceOp>>;

// The calls that go over the net table although there is a CollNet.
struct Detours {
  Reductions refused;
  uint64_t below_bytes = 0;  // as sennit's tuner has it with a 16-bit wire

  bool any() const { return !refused.empty() || below_bytes > 0; }
  bool include(const Call& call) const {
    return call.bytes() < below_bytes || refused.contains({call.type, wire_op(call.op)});
  }
};

// Members go in the reverse of NCCL's order of teardown.
struct Rank {
  std::unique_ptr<CollNet> collnet;
  std::unique_ptr<Net> net;
  std::unique_ptr<Proxy> over_net;
  std::unique_ptr<Proxy> over_collnet;
};

class TableLane final : public HostLane {
 public:
  TableLane(std::span<Rank> ranks, const Detours& detours, Job& job, int timeout)
      : ranks_(ranks), detours_(detours), job_(job), timeout_(timeout) {}

  // This thread stands in for the GPU and the proxy, so the operation ends here.
  void start(std::span<const Call> calls) override {
    bool by_collnet = ranks_[0].over_collnet && !detours_.include(calls[0]);
    auto proxy = by_collnet ? &Rank::over_collnet : &Rank::over_net;
    for (size_t slot = 0; slot < calls.size(); ++slot) (ranks_[slot].*proxy)->begin(calls[slot]);
    Patience patience(job_, timeout_);
    while (!std::ranges::all_of(ranks_, &Proxy::done, proxy)) {
      bool moved = false;
      for (Rank& rank : ranks_) {
        if (!(rank.*proxy)->done() && (rank.*proxy)->progress()) moved = true;
      }
      if (!moved) patience.idle();
    }
  }

  void wait() override {}

 private:
  std::span<Rank> ranks_;
  const Detours& detours_;
  Job& job_;
  int timeout_;
};

class TableVia final : public Via {
 public:
  TableVia(const Options& options, Job& job)
      : options_(options), job_(job), geometry_(read_geometry()), ranks_(options.ranks_per_process()) {
    uint64_t communicator = kCommunicator + options.split.group_of(job.process());
    for (Rank& rank : ranks_) {
      rank.net = library_.open_net(communicator);
      if (options.via == ViaKind::kCollNet) rank.collnet = library_.open_collnet(communicator);
    }
    CollNet* collnet = ranks_[0].collnet.get();
    uses_collnet_ = collnet != nullptr && collnet->offers(options.collective) && job.ranks() > 1;
    if (collnet != nullptr && traits(options.collective).reduces) find_refused(*collnet);
    if (options.collective == Collective::kAllReduce && wire_is_narrow()) detours_.below_bytes = kLeastNarrowedBytes;
    devices_ = uses_collnet_ ? collnet->devices() : ranks_[0].net->devices();
    geometry_.devices = static_cast<int>(devices_.size());
    geometry_.first_device = options.first_device.value_or(0);
    if (geometry_.first_device >= geometry_.devices) {
      stop(Exit::kUsage, "NCCL_TESTS_DEVICE={} is not valid; the plugin has {} devices", geometry_.first_device,
           geometry_.devices);
    }
  }

  std::string description() const override {
    std::string source = text("of {}, {} channels", library_.path(), geometry_.channels);
    if (uses_collnet_) {
      std::string others;
      for (auto [type, op] : detours_.refused) others += text(" {}/{}", type_name(type), name_of(op));
      if (!others.empty()) others = "; the ring over the net table takes what it refuses:" + others;
      if (detours_.below_bytes > 0) others += "; the ring takes sizes under 1 MiB, which must stay exact";
      return text("{} {}{}", ranks_[0].collnet->title(), source, others);
    }
    const CollectiveTraits& shape = traits(options_.collective);
    std::string_view pattern = shape.rooted ? "chain" : "ring";
    std::string path = text("NCCL's {} over {} {}", is_exchange(options_.collective) ? "point-to-point" : pattern,
                            ranks_[0].net->title(), source);
    if (job_.ranks() == 1) return path + "; a single rank only copies";
    return ranks_[0].collnet ? text("CollNet has no {}, so it goes by {}", shape.name, path) : path;
  }

  std::vector<std::string> shared_terms() const override {
    uint64_t refused = 0;
    for (auto [type, op] : detours_.refused) {
      refused |= uint64_t{1} << (static_cast<int>(type) * kReduceOps + static_cast<int>(op));
    }
    bool offered = ranks_[0].collnet && ranks_[0].collnet->offers(options_.collective);
    return {text("NCCL_NET_PLUGIN with the net '{:.50}'", ranks_[0].net->name()),
            text("a channel count (NCCL_MIN_NCHANNELS, NCCL_MAX_NCHANNELS) of {}", geometry_.channels),
            text("a CollNet that {} this collective and refuses reductions {:#x}", offered ? "has" : "lacks", refused),
            text("NCCL_BUFFSIZE {}", geometry_.buffer_bytes)};
  }

  bool may_narrow() const override { return uses_collnet_; }
  Device device(int /*local_rank*/) const override { return devices_[geometry_.first_device]; }
  uint64_t memory_per_rank() const override { return host_memory_per_rank(options_, job_); }

  void connect() override {
    Team team(job_.peers(), options_.ranks_per_process());
    job_.in_parallel(options_.ranks_per_process(), [&](int local) {
      Rank& rank = ranks_[local];
      Seat seat{team, local, job_.first_rank() + local, job_.ranks()};
      if (uses_collnet_) rank.over_collnet = std::make_unique<CollNetProxy>(*rank.collnet, geometry_, seat);
      if (!uses_collnet_ || detours_.any()) {
        rank.over_net = std::make_unique<NetProxy>(*rank.net, geometry_, options_, seat, job_);
      }
    });
  }

  std::unique_ptr<Lane> open_lane(int thread) override {
    size_t count = options_.ranks_per_thread;
    return std::make_unique<TableLane>(std::span(ranks_).subspan(thread * count, count), detours_, job_,
                                       options_.timeout);
  }

 private:
  void find_refused(CollNet& collnet) {
    for (DataType type : options_.types) {
      for (Op op : options_.ops) {
        if (!collnet.reduces(type, wire_op(op))) detours_.refused.emplace(type, wire_op(op));
      }
    }
  }

  const Options& options_;
  Job& job_;
  Geometry geometry_;
  PluginLibrary library_;
  std::vector<Rank> ranks_;
  std::vector<Device> devices_;
  bool uses_collnet_ = false;
  Detours detours_;
};

}  // namespace

std::unique_ptr<Via> make_table_via(const Options& options, Job& job) {
  return std::make_unique<TableVia>(options, job);
}

}  // namespace sennit::perf
