#pragma once

#include "plugin/abi/common.h"
#include "plugin/abi/properties.h"

namespace sennit::abi {

struct NetConfig {
  int traffic_class;
};

// For transports that a GPU drives itself.
struct OffloadHandle;
// Hints about the next operations.
struct NetAttributes;

// What `*request` holds on entry to irecv when the GPU will watch the buffer's flags and not wait for `test`.
inline constexpr uintptr_t kOptionalCompletion = 1;

// The functions whose arguments have changed. Each version names only what it changed.
template <int V>
struct NetCalls : NetCalls<V - 1> {};

template <>
struct NetCalls<6> {
  using Init = Result(Logger);
  using Listen = Result(int device, void* handle, void** listener);
  using Connect = Result(int device, void* handle, void** sender);
  using Accept = Result(void* listener, void** receiver);
  using Isend = Result(void* sender, void* data, int size, int tag, void* memory, void** request);
  using Irecv = Result(void* receiver, int count, void** data, int* sizes, int* tags, void** memories, void** request);
};

template <>
struct NetCalls<7> : NetCalls<6> {
  using Connect = Result(int device, void* handle, void** sender, OffloadHandle**);
  using Accept = Result(void* listener, void** receiver, OffloadHandle**);
};

template <>
struct NetCalls<9> : NetCalls<8> {
  using Isend = Result(void* sender, void* data, size_t size, int tag, void* memory, void** request);
  using Irecv = Result(void* receiver, int count, void** data, size_t* sizes, int* tags, void** memories,
                       void** request);
};

template <>
struct NetCalls<10> : NetCalls<9> {
  using Init = Result(Logger, ProfilerCallback);
  using Connect = Result(int device, NetConfig*, void* handle, void** sender, OffloadHandle**);
  using Isend = Result(void* sender, void* data, size_t size, int tag, void* memory, void* event, void** request);
  using Irecv = Result(void* receiver, int count, void** data, size_t* sizes, int* tags, void** memories, void** events,
                       void** request);
};

template <>
struct NetCalls<11> : NetCalls<10> {
  using Init = Result(void** context, uint64_t communicator, NetConfig*, Logger, ProfilerCallback);
  using Listen = Result(void* context, int device, void* handle, void** listener);
  using Connect = Result(void* context, int device, void* handle, void** sender, OffloadHandle**);
};

// The symbol ncclNetPlugin_vV, for V from 6 to 12.
template <int V>
struct NetTable {
  const char* name;
  typename NetCalls<V>::Init* init;
  Result (*devices)(int* count);
  Result (*get_properties)(int device, Properties<V>*);
  typename NetCalls<V>::Listen* listen;
  typename NetCalls<V>::Connect* connect;
  typename NetCalls<V>::Accept* accept;
  Result (*register_memory)(void* comm, void* data, Length<V, 8> size, int kind, void** memory);
  Result (*register_dma_buffer)(void* comm, void* data, size_t size, int kind, uint64_t offset, int descriptor,
                                void** memory);
  Result (*deregister_memory)(void* comm, void* memory);
  typename NetCalls<V>::Isend* isend;
  typename NetCalls<V>::Irecv* irecv;
  Result (*iflush)(void* receiver, int count, void** data, int* sizes, void** memories, void** request);
  Result (*test)(void* request, int* done, int* sizes);
  Result (*close_send)(void* sender);
  Result (*close_receive)(void* receiver);
  Result (*close_listen)(void* listener);
  [[no_unique_address]] FieldIf<(V >= 7), Result (*)(void* comm, void* memory, void** offloaded), 0> get_device_memory;
  [[no_unique_address]] FieldIf<(V >= 7), Result (*)(void* receiver, int count, void* request), 1> irecv_consumed;
  [[no_unique_address]] FieldIf<(V >= 9), Result (*)(int* device, DeviceParts<V>*), 2> merge_devices;
  [[no_unique_address]] FieldIf<(V >= 11), Result (*)(void* context), 3> finalize;
  [[no_unique_address]] FieldIf<(V >= 11), Result (*)(void* context, NetAttributes*), 4> set_attributes;
};

static_assert(sizeof(NetTable<6>) == 136 && sizeof(NetTable<7>) == 152 && sizeof(NetTable<9>) == 160);
static_assert(sizeof(NetTable<11>) == 176);

}  // namespace sennit::abi
