#pragma once

#include <cstdint>
#include <optional>
#include <vector>

// What the training planner is given. Time 0 is the start of backward, and a step ends with the next forward.
namespace sennit::training {

using Time = int64_t;  // nanoseconds
using Bytes = int64_t;

struct Tensor {
  Bytes bytes = 0;
  Time ready = 0;    // when its gradient is
  Time forward = 0;  // from its first use to the next tensor's
  int kind = 0;      // only tensors of one kind may be fused
};

// The link time of one operation.
struct Cost {
  Time start = 0;
  double per_byte = 0;  // of the whole block
  Time latency = 0;     // from the end of its link time to its own end; the link serves others meanwhile

  Time of(Bytes bytes) const { return start + transfer(bytes); }
  Time transfer(Bytes bytes) const;
  // The most bytes that move in `time`, the start not counted. No more than `limit`.
  Bytes moved_in(Time time, Bytes limit) const;
};

inline Cost operator+(const Cost& a, const Cost& b) {
  return {a.start + b.start, a.per_byte + b.per_byte, a.latency + b.latency};
}

struct Link {
  std::optional<Cost> reduce_scatter;
  std::optional<Cost> all_gather;
  std::optional<Cost> all_reduce;
  bool preemptive = false;  // or else strictly in launch order
  Time control = 0;         // the control operation's link time; its latency is an all-reduce's
  Time host = 0;            // what each operation takes from the thread that computes

  bool splits() const { return reduce_scatter && all_gather; }
  // The first two mean nothing unless the link splits. Without an all-reduce, its two halves make one.
  Cost scatter() const { return reduce_scatter.value_or(Cost{}); }
  Cost gather() const { return all_gather.value_or(Cost{}); }
  Cost whole() const { return all_reduce.value_or(scatter() + gather()); }
};

struct Problem {
  std::vector<Tensor> tensors;  // in order of first use
  Link link;
  Bytes granule = 1;         // bundles and blocks are multiples of this
  Time gap = 0;              // from the end of backward to the first use
  bool needs_norms = false;  // control follows every reduction, and forward waits for it
  bool thorough = false;     // tries every constant buffer, which takes many times as long and gains under 1%
};

// Throws unless the problem can be planned with no sum overflowing. All else in this folder assumes that it can.
void check(const Problem& problem);

inline Bytes round_up(Bytes bytes, Bytes granule) { return (bytes + granule - 1) / granule * granule; }
inline Bytes round_down(Bytes bytes, Bytes granule) { return bytes / granule * granule; }

}  // namespace sennit::training
