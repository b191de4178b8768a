#pragma once

#include "collectives/training/builder.h"

// Schedules that follow a rule, with no search.
namespace sennit::training {

// Wait-free backpropagation: each bundle is summed whole, as soon as it is ready.
Schedule whole_when_ready(const Problem& problem, const Fusion& fusion);

// DeAR: reduce-scatters in order of readiness, and then all-gathers in order of use. The link must split.
Schedule gather_after_backward(const Problem& problem, const Fusion& fusion);

// ByteScheduler: blocks of at most `block_bytes`, a multiple of the granule, of which the first used goes first. If
// norms are needed, reductions go before all-gathers. The link never idles while there is work.
Schedule by_first_use(const Problem& problem, const Fusion& fusion, Bytes block_bytes, Method method);

}  // namespace sennit::training
