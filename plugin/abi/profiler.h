#pragma once

#include "plugin/abi/common.h"

namespace sennit::abi {

// Types of event, which are also the bits of the mask.
inline constexpr int kGroupEvent = 1 << 0;
inline constexpr int kCollectiveEvent = 1 << 1;
inline constexpr int kPointToPointEvent = 1 << 2;
inline constexpr int kProxyOperationEvent = 1 << 3;
inline constexpr int kCopyEngineEvent = 1 << 12;  // from v6

// Each of these is the start of NCCL's structure, as far as sennit reads it, and is the same in all versions.
struct CollectiveEvent {
  uint64_t sequence;
  const char* function;
  const void* input;
  void* output;
  size_t count;
  int root;
  const char* type;
  // A copy engine's event has other fields from here on.
  uint8_t channels;
  uint8_t warps;
  const char* algorithm;
  const char* protocol;
};

// Its channel count follows, which NCCL's adapter for v4 leaves unset.
struct PointToPointEvent {
  const char* function;
  void* buffer;
  const char* type;
  size_t count;
  int peer;
};

struct ProxyOperationEvent {
  int process;  // the context and the parent are that process's, which under PXN is another
};

template <int V>
struct EventDescription {
  std::conditional_t<(V >= 5), uint64_t, uint8_t> type;
  void* parent;
  int rank;
  union {
    CollectiveEvent collective;
    PointToPointEvent point_to_point;
    ProxyOperationEvent proxy_operation;
  };
};

static_assert(offsetof(EventDescription<4>, collective) == 24 && sizeof(EventDescription<4>) == 104);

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
  Result (*start_event)(void* context, void** event, EventDescription<V>*);
  Result (*stop_event)(void* event);
  Result (*record_state)(void* event, int state, void* arguments);
  Result (*finalize)(void* context);
};

static_assert(sizeof(ProfilerTable<4>) == 48);

}  // namespace sennit::abi
