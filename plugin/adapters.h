#pragma once

#include <span>
#include <string>
#include <utility>

#include "plugin/abi/properties.h"
#include "plugin/comm.h"
#include "plugin/entry.h"

// The entries that the net and CollNet tables share.
// Pointers cross the interface as void*, and always as one of these types: Resource, Registration, Request or a
// session.
namespace sennit::plugin::adapters {

using abi::Result;

inline void* to_nccl(Resource* resource) { return resource; }

template <class T>
T& from_nccl(void* resource) {
  if (resource == nullptr) fail(Fault::kInvalidArgument, "the comm is null");
  return static_cast<T&>(*static_cast<Resource*>(resource));
}

inline std::span<std::byte> handle_bytes(void* handle) { return {static_cast<std::byte*>(handle), abi::kHandleBytes}; }

// The session of a context, or for null the one that the tables before v11 share. That one is never destroyed.
template <class S>
S& session_of(void* context) {
  static auto* const kShared = new S;
  return context != nullptr ? *static_cast<S*>(context) : *kShared;
}

template <class S>
Result finalize(void* context) {
  return guarded("finalize", [&] { delete static_cast<S*>(context); });
}

// A negative length, from the versions that pass an int, is an error.
template <class Length>
size_t checked_length(Length length) {
  if (std::cmp_less(length, 0)) fail(Fault::kInvalidArgument, "the length {} is negative", length);
  return static_cast<size_t>(length);
}

// A copy that stays valid for the life of the process, or null for an empty string.
const char* lasting(const std::string& string);

template <int V>
Result get_properties(int index, abi::Properties<V>* properties) {
  return guarded("getProperties", [&] {
    Device device = Runtime::current()->device(index);
    *properties = {.name = lasting(device.name),
                   .pci_path = lasting(device.pci_path),
                   .guid = device.guid,
                   .pointer_kinds = device.pointer_kinds,
                   .registration_is_global = 0,
                   .force_flush = 0,
                   .speed_mbps = device.speed_mbps,
                   .port = device.port,
                   .latency_us = 0,  // NCCL's choices depend on it, and it never compares the ranks' values
                   .max_comms = 1 << 20,
                   .max_receives = 1,
                   .offload_type = 0,
                   .offload_version = 0,
                   .parts = abi::DeviceParts<V>{1, {index}},
                   .max_p2p_bytes = kMaxCallBytes,
                   .max_collective_bytes = kMaxCallBytes,
                   .max_multi_request = 1,
                   .rail = int16_t{abi::kUnset},
                   .plane = int16_t{abi::kUnset}};
  });
}

// Throws unless the kind is host or CUDA memory.
net::LastingMemory memory_of(void* data, size_t size, int kind);

template <class Length>
Result register_memory(void* comm, void* data, Length size, int kind, void** memory) {
  *memory = nullptr;
  return guarded("regMr",
                 [&] { *memory = from_nccl<Comm>(comm).register_memory(memory_of(data, checked_length(size), kind)); });
}

Result register_dma_buffer(void* comm, void* data, size_t size, int kind, uint64_t offset, int descriptor,
                           void** memory);
Result deregister_memory(void* comm, void* memory);
Result test(void* request, int* done, int* size);
Result close(void* resource);

}  // namespace sennit::plugin::adapters
