// --via engine: sennit's C API.
#include <cstring>
#include <deque>
#include <map>
#include <thread>

#include "collectives/c_api_internal.h"
#include "perf/pattern.h"
#include "perf/team.h"
#include "perf/traffic.h"
#include "perf/via/exchange.h"
#include "perf/via/gpus.h"
#include "perf/via/host.h"

namespace sennit::perf {
namespace {

constexpr size_t kMostInFlight = 64;

// Where the buffers are. `announce` comes before each call of the engine, and `drain` ends what copies and calls left.
class OnHost : public HostLane {
 protected:
  static void announce(size_t /*slot*/, sennit_group* /*group*/) {}
  static void copy(size_t /*slot*/, const Round::Copy& own) { std::memcpy(own.to, own.from, own.bytes); }
  static void drain() {}
};

class OnDevice : public ClockedLane<GpuLane> {
 public:
  using ClockedLane::ClockedLane;

 protected:
  void announce(size_t slot, sennit_group* group) {
    check(sennit_internal_on_stream(group, gpu(slot).device.index, stream(slot)));
  }

  void copy(size_t slot, const Round::Copy& own) {
    on_gpu(gpu(slot), [&] {
      cuda::driver().cuMemcpyDtoDAsync_v2(cuda::address_of(own.to), cuda::address_of(own.from), own.bytes,
                                          stream(slot));
    });
  }

  void drain() { wait_for_streams(); }
};

template <class Place>
class EngineLane final : public Place {
 public:
  template <class... Arguments>
  explicit EngineLane(std::span<sennit_group* const> groups, Arguments&&... place)
      : Place(std::forward<Arguments>(place)...), groups_(groups) {}

  void start(std::span<const Call> calls) override {
    // The engine runs operations concurrently. Buffers are reused in rotation, so only the oldest can clash.
    if (!open_.empty() && (open_.size() == kMostInFlight || open_.front().output == calls[0].output)) finish_oldest();
    for (int round = 0; round < rounds_of(calls[0]); ++round) {
      if (round > 0) wait();
      size_t before = requests_.size();
      for (size_t slot = 0; slot < calls.size(); ++slot) {
        if (by_messages(calls[slot])) {
          post_round(slot, calls[slot], round);
        } else {
          check(issue(slot, calls[slot], &requests_.emplace_back()));
        }
      }
      open_.push_back({calls[0].output, requests_.size() - before});
    }
  }

  void wait() override {
    while (!open_.empty()) finish_oldest();
    Place::drain();
  }

  void run(std::span<const Call> calls) override {
    if (calls.size() == 1 && !by_messages(calls[0])) {
      check(issue(0, calls[0], nullptr));
      Place::drain();
    } else {
      Place::run(calls);
    }
  }

 private:
  struct Open {
    const std::byte* output;
    size_t requests;
  };

  static bool by_messages(const Call& call) {
    return call.collective == Collective::kSendReceive || call.collective == Collective::kHypercube;
  }

  sennit_status issue(size_t slot, const Call& call, sennit_request** request) {
    sennit_group* group = groups_[slot];
    const void* in = call.input;
    void* out = call.output;
    auto type = static_cast<sennit_type>(call.type);
    sennit_op op = call.op == Op::kMulSum ? mulsum(group, call) : static_cast<sennit_op>(call.op);
    Place::announce(slot, group);
    switch (call.collective) {
      case Collective::kAllReduce: return sennit_all_reduce(group, in, out, call.count, type, op, 0, request);
      case Collective::kReduce: return sennit_reduce(group, in, out, call.count, type, op, call.root, 0, request);
      case Collective::kBroadcast: return sennit_broadcast(group, in, out, call.count, type, call.root, 0, request);
      case Collective::kAllGather: return sennit_all_gather(group, in, out, call.count, type, 0, request);
      case Collective::kGather: return sennit_gather(group, in, out, call.count, type, call.root, 0, request);
      case Collective::kReduceScatter: return sennit_reduce_scatter(group, in, out, call.count, type, op, 0, request);
      case Collective::kScatter: return sennit_scatter(group, in, out, call.count, type, call.root, 0, request);
      case Collective::kAllToAll: return sennit_all_to_all(group, in, out, call.count, type, 0, request);
      default: return issue_uneven(group, call, request);
    }
  }

  sennit_status issue_uneven(sennit_group* group, const Call& call, sennit_request** request) {
    sent_.set(call, [&](int peer) { return call.traffic->bytes(call.rank, peer); });
    received_.set(call, [&](int peer) { return call.traffic->bytes(peer, call.rank); });
    return sennit_all_to_all_v(group, call.input, sent_.counts.data(), sent_.offsets.data(), call.output,
                               received_.counts.data(), received_.offsets.data(), static_cast<sennit_type>(call.type),
                               0, request);
  }

  // The group frees these when it is destroyed.
  sennit_op mulsum(sennit_group* group, const Call& call) {
    auto [entry, added] = mulsums_.try_emplace({call.rank, call.type});
    if (added) {
      uint64_t factor = encode(call.type, mulsum_factor(call.rank));
      check(sennit_op_create_premul_sum(group, &factor, static_cast<sennit_type>(call.type), &entry->second));
    }
    return entry->second;
  }

  void post_round(size_t slot, const Call& call, int index) {
    sennit_group* group = groups_[slot];
    plan_round(call, index, round_);
    for (auto [peer, data, bytes] : round_.receives) {
      Place::announce(slot, group);
      check(sennit_receive(group, data, bytes, SENNIT_UINT8, peer, 0, 0, &requests_.emplace_back()));
    }
    for (auto [peer, data, bytes] : round_.sends) {
      Place::announce(slot, group);
      check(sennit_send(group, data, bytes, SENNIT_UINT8, peer, 0, 0, &requests_.emplace_back()));
    }
    if (round_.own.bytes > 0) Place::copy(slot, round_.own);
  }

  void finish_oldest() {
    size_t count = open_.front().requests;
    open_.pop_front();
    if (groups_.size() > 1) drive_together(count);
    for (; count > 0; --count, requests_.pop_front()) {
      if (requests_.front() != nullptr) check(sennit_wait(requests_.front()));
    }
  }

  // A wait drives only its own rank, so several ranks on one thread are tested in turn.
  void drive_together(size_t count) {
    for (size_t left = count; left > 0;) {
      size_t before = left;
      for (size_t index = 0; index < count; ++index) {
        int done = 0;
        if (requests_[index] != nullptr) check(sennit_test(requests_[index], &done));
        if (done == 0) continue;
        requests_[index] = nullptr;
        --left;
      }
      if (left == before) std::this_thread::yield();
    }
  }

  struct Shares {
    std::vector<uint64_t> counts;
    std::vector<uint64_t> offsets;

    template <class Bytes>
    void set(const Call& call, Bytes bytes_for) {
      counts.clear();
      offsets.clear();
      for (int peer = 0; peer < call.ranks; ++peer) {
        offsets.push_back(peer > 0 ? offsets.back() + counts.back() : 0);
        counts.push_back(bytes_for(peer) / size_of(call.type));
      }
    }
  };

  std::span<sennit_group* const> groups_;
  std::deque<Open> open_;
  std::deque<sennit_request*> requests_;
  std::map<std::pair<int, DataType>, sennit_op> mulsums_;
  Round round_;
  Shares sent_;
  Shares received_;
};

class EngineVia final : public Via {
 public:
  EngineVia(const Options& options, Job& job) : options_(options), job_(job) {
    if (options.buffers == Buffers::kDevice) gpus_.emplace(options, job);
  }

  std::string description() const override {
    if (!gpus_) return "the C API, on host memory";
    return text("the C API, on device memory{}", shares_gpus(options_) ? "; processes share GPUs" : "");
  }

  Device device(int local_rank) const override {
    return gpus_ ? gpus_->all()[local_rank].device : Device{.index = local_rank, .name = cpu_name()};
  }

  uint64_t memory_per_rank() const override {
    return gpus_ ? gpus_->memory_per_rank() : host_memory_per_rank(options_, job_);
  }

  bool may_narrow() const override { return !gpus_; }
  int64_t device_memory_used() const override { return gpus_ ? gpus_->memory_used() : 0; }
  bool exchanges_in_place() const override { return options_.collective == Collective::kAllToAll; }

  void connect() override {
    int count = options_.ranks_per_process();
    groups_.assign(count, job_.peers());
    if (count == 1) return;
    Team team(job_.peers(), count);
    job_.in_parallel(count, [&](int local) { groups_[local] = join(team, local); });
    for (sennit_group* group : groups_) {
      owned_.emplace_back(group);
      if (options_.timeout > 0) check(sennit_group_set_timeout(group, options_.timeout));
    }
  }

  std::unique_ptr<Lane> open_lane(int thread) override {
    size_t count = options_.ranks_per_thread;
    std::span<sennit_group* const> groups = std::span(groups_).subspan(thread * count, count);
    if (!gpus_) return std::make_unique<EngineLane<OnHost>>(groups);
    return std::make_unique<EngineLane<OnDevice>>(groups, gpus_->of_thread(thread), options_, job_);
  }

 private:
  sennit_group* join(Team& team, int local) {
    struct Seat {
      Job& job;
      Team& team;
      int member;
    } seat{job_, team, local};
    auto exchange = [](void* context, const void* mine, size_t bytes, void* all) {
      auto* own = static_cast<Seat*>(context);
      try {
        own->team.all_gather(own->member, mine, bytes, all);
      } catch (...) {
        own->job.end(current_failure());
      }
      return 0;
    };
    sennit_group* group = nullptr;
    check(sennit_init_with_exchange(job_.first_rank() + local, job_.ranks(), exchange, &seat, &group));
    return group;
  }

  const Options& options_;
  Job& job_;
  std::optional<Gpus> gpus_;
  std::vector<sennit_group*> groups_;
  std::vector<OwnedGroup> owned_;
};

}  // namespace

std::unique_ptr<Via> make_engine_via(const Options& options, Job& job) {
  return std::make_unique<EngineVia>(options, job);
}

}  // namespace sennit::perf
