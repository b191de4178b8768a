#pragma once

#include "plugin/abi/common.h"
#include "plugin/abi/properties.h"

namespace sennit::abi {

// One piece of a window.
template <int V>
struct Part {
  void* memory;
  void* address;
  std::conditional_t<(V >= 9), size_t, uint32_t> size;
};

template <int V>
struct CollNetCalls {
  using Init = std::conditional_t<(V >= 11), Result(void** context, uint64_t communicator, Logger), Result(Logger)>;
  using Listen = std::conditional_t<(V >= 11), Result(void* context, int device, void* handle, void** listener),
                                    Result(int device, void* handle, void** listener)>;
  using AllGather = Result(void* comm, void* send, int count, Part<V>* parts, size_t bytes_per_rank,
                           size_t window_offset, size_t window_bytes, void* send_memory, void** request);
  using ReduceScatter = Result(void* comm, int count, Part<V>* parts, void* receive, size_t bytes_per_rank,
                               size_t window_offset, size_t window_bytes, TypeNumber, OpNumber, void* receive_memory,
                               void** request);
};

// The symbol ncclCollNetPlugin_vV, for V from 6 to 12.
template <int V>
struct CollNetTable {
  const char* name;
  typename CollNetCalls<V>::Init* init;
  Result (*devices)(int* count);
  Result (*get_properties)(int device, Properties<V>*);
  typename CollNetCalls<V>::Listen* listen;
  Result (*connect)(void** handles, int ranks, int rank, void* listener, void** comm);
  Result (*reduce_support)(TypeNumber, OpNumber, int* supported);
  Result (*register_memory)(void* comm, void* data, Length<V, 8> size, int kind, void** memory);
  Result (*register_dma_buffer)(void* comm, void* data, size_t size, int kind, uint64_t offset, int descriptor,
                                void** memory);
  Result (*deregister_memory)(void* comm, void* memory);
  Result (*iallreduce)(void* comm, void* send, void* receive, Length<V, 9> count, TypeNumber, OpNumber,
                       void* send_memory, void* receive_memory, void** request);
  [[no_unique_address]] FieldIf<(V >= 8), typename CollNetCalls<V>::AllGather*, 0> iallgather;
  [[no_unique_address]] FieldIf<(V >= 8), typename CollNetCalls<V>::ReduceScatter*, 1> ireducescatter;
  Result (*iflush)(void* comm, void* data, int size, void* memory, void** request);
  Result (*test)(void* request, int* done, int* size);
  Result (*close_collective)(void* comm);
  Result (*close_listen)(void* listener);
  [[no_unique_address]] FieldIf<(V >= 9), Result (*)(int* device, DeviceParts<V>*), 2> merge_devices;
  [[no_unique_address]] FieldIf<(V >= 11), Result (*)(void* context), 3> finalize;
};

static_assert(sizeof(Part<8>) == 24 && sizeof(Part<9>) == 24);
static_assert(sizeof(CollNetTable<6>) == 120 && sizeof(CollNetTable<8>) == 136 && sizeof(CollNetTable<9>) == 144);
static_assert(sizeof(CollNetTable<11>) == 152);

}  // namespace sennit::abi
