#pragma once

#include "plugin/abi/common.h"

namespace sennit::abi {

struct EventDescription;

// The symbol ncclProfiler_vV, for V from 4 to 6.
template <int V>
struct ProfilerTable {
  using Init = std::conditional_t<(V >= 5),
                                  Result(void** context, uint64_t communicator, int* mask, const char* name, int nodes,
                                         int ranks, int rank, Logger),
                                  Result(void** context, int* mask, const char* name, uint64_t communicator, int nodes,
                                         int ranks, int rank, Logger)>;

  const char* name;
  Init* init;
  Result (*start_event)(void* context, void** event, EventDescription*);
  Result (*stop_event)(void* event);
  Result (*record_state)(void* event, int state, void* arguments);
  Result (*finalize)(void* context);
};

static_assert(sizeof(ProfilerTable<4>) == 48);

}  // namespace sennit::abi
