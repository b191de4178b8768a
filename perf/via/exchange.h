#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "perf/collective.h"

// The collectives that nccl-tests builds from sends and receives.
namespace sennit::perf {

// What a rank sends and receives at once. No entry is empty, and none names the rank itself.
struct Round {
  struct Send {
    int peer;
    const std::byte* data;
    uint64_t bytes;
  };
  struct Receive {
    int peer;
    std::byte* data;
    uint64_t bytes;
  };
  // What the rank passes to itself, unless it is in place already.
  struct Copy {
    const std::byte* from = nullptr;
    std::byte* to = nullptr;
    uint64_t bytes = 0;
  };

  std::vector<Send> sends;
  std::vector<Receive> receives;
  Copy own;
};

// Whether the collective is gather, scatter, alltoall, alltoallv, sendrecv or hypercube.
bool is_exchange(Collective collective);

int rounds_of(const Call& call);

// Each round may use what the earlier ones received. `round` is reused to spare allocations.
void plan_round(const Call& call, int index, Round& round);

// Whether `from` ever sends to `to`. A root of kEveryRoot stands for any.
bool sends_to(Collective collective, int root, int ranks, int from, int to);

}  // namespace sennit::perf
