#include <gloo/allreduce_halving_doubling.h>
#include <gloo/allreduce_ring.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "bench/programs/gloo_group.h"

namespace sennit::bench {
namespace {

struct Options {
  std::string meeting;
  std::string algorithm = "ring";
  uint64_t segment = uint64_t{1} << 20U;
  bool spin = false;
};

// Gloo's low-latency mode: the caller reads the sockets. Its algorithms work in place on one fixed buffer, so data is
// copied in and out. Sends block, so a message must fit the sockets' buffers.
template <class Reduction>
class Synchronous final : public Contender {
 public:
  Synchronous(Context context, bool spin) : context_(std::move(context)) {
    for (int peer = 0; peer < context_->size; ++peer) {
      if (peer != context_->rank) context_->getPair(peer)->setSync(true, spin);
    }
  }

  void run(const float* input, float* output, uint64_t count) override {
    Stage& stage = stages_.try_emplace(count, context_, count).first->second;
    std::copy_n(input, count, stage.data.data());
    stage.reduction.run();
    std::ranges::copy(stage.data, output);
  }

 private:
  struct Stage {
    Stage(const Context& context, uint64_t count)
        : data(count), reduction(context, {data.data()}, static_cast<int>(count)) {}
    std::vector<float> data;
    Reduction reduction;
  };

  Context context_;
  std::map<uint64_t, Stage> stages_;
};

std::unique_ptr<Contender> join(Place place, const Options& options) {
  Context context = connect_gloo(place, "lo", options.meeting);
  if (options.algorithm == "ring") return std::make_unique<Unbound>(context, Algorithm::RING, options.segment);
  if (options.algorithm == "bcube") return std::make_unique<Unbound>(context, Algorithm::BCUBE, options.segment);
  if (options.algorithm == "sync-ring") {
    return std::make_unique<Synchronous<gloo::AllreduceRing<float>>>(context, options.spin);
  }
  if (options.algorithm == "sync-halving") {
    return std::make_unique<Synchronous<gloo::AllreduceHalvingDoubling<float>>>(context, options.spin);
  }
  fail(Fault::kInvalidArgument, "unknown --algorithm '{}'; see --help", printable(options.algorithm));
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  Options options;
  return run_sweep(argc, argv,
                   {{"--meeting", "an empty folder that all ranks see", &options.meeting},
                    {"--algorithm", "ring, bcube, sync-ring or sync-halving", &options.algorithm},
                    {"--segment", "the most bytes in one message of the ring", &options.segment},
                    {"--spin", "the sync algorithms poll and never sleep", &options.spin}},
                   [&](Place place) { return join(place, options); });
}
