#pragma once

#include "perf/via/flow.h"

// The steps of NCCL's Simple protocol: its ring for all-reduce, reduce-scatter and all-gather, and the same ring used
// as a chain for broadcast and reduce.
namespace sennit::perf {

// Small operations use fewer channels.
int ring_channels(const Call& call, const Geometry& geometry);

// The largest message, which is also the size of a slot.
uint64_t ring_slice_bytes(const Call& call, const Geometry& geometry);

// Adds one channel's steps. The call has at least two ranks.
void add_ring_steps(const Call& call, const Geometry& geometry, int channel, Flow& flow);

}  // namespace sennit::perf
