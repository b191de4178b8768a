#include <thread>

#include "bench/programs/sennit_group.h"
#include "bench/programs/steps.h"
#include "perf/via/collnet_proxy.h"

namespace sennit::bench {
namespace {

// NCCL's proxy polls on a core of its own. Here several jobs' ranks share a core, so one with nothing to do sleeps.
constexpr std::chrono::microseconds kNap(50);

class Engine final : public Contender {
 public:
  void run(const float* input, float* output, uint64_t count) override { group_.sum(input, output, count); }

 private:
  SennitGroup group_;
};

perf::OwnedGroup join() {
  sennit_group* group = nullptr;
  require(sennit_init_from_environment(&group));
  return perf::OwnedGroup(group);
}

// The plugin's net or CollNet table, called as `all_reduce_perf --via ring` and `--via collnet` call it.
class Tables final : public Contender {
 public:
  Tables(Place place, bool collnet) : place_(place), job_(join()), net_(library_.open_net(/*communicator=*/1)) {
    if (place.size < 2) fail(Fault::kInvalidArgument, "the plugin's tables need at least 2 ranks");
    perf::Team team(job_.world(), 1);
    perf::Seat seat{team, 0, place.rank, place.size};
    if (collnet) {
      collnet_ = library_.open_collnet(/*communicator=*/1);
      proxy_ = std::make_unique<perf::CollNetProxy>(*collnet_, perf::Geometry{}, seat);
    } else {
      proxy_ = std::make_unique<perf::NetProxy>(*net_, perf::Geometry{}, options_, seat, job_);
    }
  }

  void run(const float* input, float* output, uint64_t count) override {
    proxy_->begin({.rank = place_.rank,
                   .ranks = place_.size,
                   .count = count,
                   .input = reinterpret_cast<const std::byte*>(input),
                   .output = reinterpret_cast<std::byte*>(output)});
    while (!proxy_->done()) {
      if (!proxy_->progress()) std::this_thread::sleep_for(kNap);
    }
  }

 private:
  Place place_;
  perf::Options options_;
  perf::Job job_;
  perf::PluginLibrary library_;
  std::unique_ptr<perf::CollNet> collnet_;
  std::unique_ptr<perf::Net> net_;
  std::unique_ptr<perf::Proxy> proxy_;
};

std::unique_ptr<Contender> connect(Place place, const std::string& via) {
  if (via == "engine") return std::make_unique<Engine>();
  if (via == "ring" || via == "collnet") return std::make_unique<Tables>(place, via == "collnet");
  fail(Fault::kInvalidArgument, "unknown --via '{}'; use engine, ring or collnet", printable(via));
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  std::string via = "engine";
  return run_steps(argc, argv, {{"--via", "engine, or the plugin's tables: ring or collnet", &via}},
                   [&](Place place) { return sennit::bench::connect(place, via); });
}
