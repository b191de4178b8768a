#pragma once

#include <gloo/allreduce.h>
#include <gloo/math.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/tcp/device.h>

#include "bench/programs/sweep.h"

namespace sennit::bench {

using Context = std::shared_ptr<gloo::Context>;
using Algorithm = gloo::AllreduceOptions::Algorithm;

// `meeting` is an empty folder that all ranks see.
inline Context connect_gloo(Place place, const std::string& interface, const std::string& meeting) {
  gloo::transport::tcp::attr where;
  where.iface = interface;
  where.ai_family = AF_INET;
  auto device = gloo::transport::tcp::CreateDevice(where);
  auto context = std::make_shared<gloo::rendezvous::Context>(place.rank, place.size);
  gloo::rendezvous::FileStore store(meeting);
  context->connectFullMesh(store, device);
  return context;
}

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

}  // namespace sennit::bench
