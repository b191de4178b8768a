#include <gloo/allreduce.h>
#include <gloo/allreduce_halving_doubling.h>
#include <gloo/allreduce_ring.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "bench/programs/sweep.h"

namespace sennit::bench {
namespace {

using Context = std::shared_ptr<gloo::Context>;
using Algorithm = gloo::AllreduceOptions::Algorithm;

struct Options {
  std::string meeting;
  std::string algorithm = "ring";
  uint64_t segment = uint64_t{1} << 20U;
  bool spin = false;
};

// gloo::allreduce, which PyTorch calls. Gloo's own thread reads the sockets.
class Unbound final : public Contender {
 public:
  Unbound(Context context, Algorithm algorithm, uint64_t segment)
      : context_(std::move(context)), algorithm_(algorithm), segment_(segment) {}

  void run(const float* input, float* output, uint64_t count) override {
    gloo::AllreduceOptions call(context_);
    call.setAlgorithm(algorithm_);
    call.setMaxSegmentSize(segment_);
    call.setInput(const_cast<float*>(input), count);
    call.setOutput(output, count);
    call.setReduceFunction(static_cast<void (*)(void*, const void*, const void*, size_t)>(gloo::sum<float>));
    gloo::allreduce(call);
  }

 private:
  Context context_;
  Algorithm algorithm_;
  uint64_t segment_;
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
  gloo::transport::tcp::attr loopback;
  loopback.iface = "lo";
  loopback.ai_family = AF_INET;
  auto device = gloo::transport::tcp::CreateDevice(loopback);
  auto context = std::make_shared<gloo::rendezvous::Context>(place.rank, place.size);
  gloo::rendezvous::FileStore store(options.meeting);
  context->connectFullMesh(store, device);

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
