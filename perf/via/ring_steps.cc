#include "perf/via/ring_steps.h"

#include <algorithm>

namespace sennit::perf {
namespace {

constexpr uint64_t kBytesPerChannel = 32 << 10;
constexpr uint64_t kAlignment = 16;

uint64_t part_of(uint64_t bytes, uint64_t parts) { return divide_up(bytes, parts * kAlignment) * kAlignment; }

// Walks the ranks' pieces of one stretch of the buffers around the ring.
class RingWalk {
 public:
  RingWalk(const Call& call, const Geometry& geometry, Flow& flow)
      : call_(call), slice_(ring_slice_bytes(call, geometry)), flow_(flow) {}

  void add_all(uint64_t begin, uint64_t end) {
    uint64_t chunk = traits(call_.collective).rooted ? slice_ : 2 * slice_;
    bool all_reduce = call_.collective == Collective::kAllReduce;
    uint64_t stride = all_reduce ? chunk * call_.ranks : chunk;
    for (uint64_t offset = begin; offset < end; offset += stride) {
      uint64_t bytes = std::min(stride, end - offset);
      switch (call_.collective) {
        case Collective::kAllReduce: add_all_reduce(offset, bytes); break;
        case Collective::kReduceScatter: add_reduce_scatter(offset, bytes); break;
        case Collective::kAllGather: add_all_gather(offset, bytes); break;
        default: add_chain(offset, bytes);
      }
    }
  }

 private:
  uint64_t behind(int hops) const { return (call_.rank + 2 * call_.ranks - hops) % call_.ranks; }

  // A piece is reduced over n - 1 hops, and its result goes n - 1 hops further.
  void add_all_reduce(uint64_t offset, uint64_t bytes) {
    int ranks = call_.ranks;
    uint64_t piece = part_of(bytes, ranks);
    for (int hop = 1; hop < 2 * ranks; ++hop) {
      uint64_t start = std::min(behind(hop) * piece, bytes);
      add_chunk({.input = hop <= ranks ? call_.input + offset + start : nullptr,
                 .output = hop >= ranks ? call_.output + offset + start : nullptr,
                 .bytes = std::min(piece, bytes - start),
                 .receives = hop > 1,
                 .sends = hop < 2 * ranks - 1});
    }
  }

  void add_reduce_scatter(uint64_t offset, uint64_t bytes) {
    for (int hop = 1; hop <= call_.ranks; ++hop) {
      bool last = hop == call_.ranks;
      add_chunk({call_.input + behind(hop) * call_.bytes() + offset, last ? call_.output + offset : nullptr, bytes,
                 hop > 1, !last});
    }
  }

  void add_all_gather(uint64_t offset, uint64_t bytes) {
    for (int hop = 0; hop < call_.ranks; ++hop) {
      add_chunk({hop == 0 ? call_.input + offset : nullptr, call_.output + behind(hop) * call_.bytes() + offset, bytes,
                 hop > 0, hop < call_.ranks - 1});
    }
  }

  // A broadcast starts at the root, and a reduce ends there.
  void add_chain(uint64_t offset, uint64_t bytes) {
    bool reduces = call_.collective == Collective::kReduce;
    uint64_t place = behind(reduces ? call_.root + 1 : call_.root);
    bool first = place == 0;
    bool last = place + 1 == static_cast<uint64_t>(call_.ranks);
    flow_.add({reduces || first ? call_.input + offset : nullptr, !reduces || last ? call_.output + offset : nullptr,
               bytes, !first, !last});
  }

  // A chunk goes as two slices. An empty second one is left out: NCCL sends so little in one message, by LL.
  void add_chunk(Step step) {
    uint64_t whole = step.bytes;
    step.bytes = std::min(whole, std::max(part_of(whole, 2), slice_ / 32));
    flow_.add(step);
    if (step.bytes == whole) return;
    if (step.input != nullptr) step.input += step.bytes;
    if (step.output != nullptr) step.output += step.bytes;
    step.bytes = whole - step.bytes;
    flow_.add(step);
  }

  const Call& call_;
  uint64_t slice_;
  Flow& flow_;
};

}  // namespace

int ring_channels(const Call& call, const Geometry& geometry) {
  return static_cast<int>(std::clamp<uint64_t>(footprint(call) / kBytesPerChannel, 1, geometry.channels));
}

uint64_t ring_slice_bytes(const Call& call, const Geometry& geometry) {
  return geometry.step_bytes() * (traits(call.collective).rooted ? 1 : 2);
}

void add_ring_steps(const Call& call, const Geometry& geometry, int channel, Flow& flow) {
  uint64_t part = part_of(call.bytes(), ring_channels(call, geometry));
  RingWalk(call, geometry, flow).add_all(channel * part, std::min((channel + 1) * part, call.bytes()));
}

}  // namespace sennit::perf
