#pragma once

#include <array>

#include "plugin/abi/common.h"

namespace sennit::abi {

// The physical devices behind a device.
template <int V>
struct DeviceParts {
  int count;
  std::array<int, (V >= 12 ? 8 : 4)> devices;
};

// What net and CollNet tell NCCL about a device, in versions 6 to 12.
template <int V>
struct Properties {
  const char* name;
  const char* pci_path;
  uint64_t guid;
  int pointer_kinds;
  [[no_unique_address]] FieldIf<(V >= 8), int, 0> registration_is_global;
  [[no_unique_address]] FieldIf<(V >= 9), int, 1> force_flush;
  int speed_mbps;
  int port;
  float latency_us;
  int max_comms;
  int max_receives;
  [[no_unique_address]] FieldIf<(V >= 7), int, 2> offload_type;
  [[no_unique_address]] FieldIf<(V >= 7), int, 3> offload_version;
  [[no_unique_address]] FieldIf<(V >= 9), DeviceParts<V>, 4> parts;
  [[no_unique_address]] FieldIf<(V >= 9), size_t, 5> max_p2p_bytes;
  [[no_unique_address]] FieldIf<(V >= 9), size_t, 6> max_collective_bytes;
  [[no_unique_address]] FieldIf<(V >= 11), int, 7> max_multi_request;
  [[no_unique_address]] FieldIf<(V >= 12), int16_t, 8> rail;
  [[no_unique_address]] FieldIf<(V >= 12), int16_t, 9> plane;
};

static_assert(sizeof(Properties<6>) == 48 && sizeof(Properties<7>) == 56 && sizeof(Properties<8>) == 64);
static_assert(sizeof(Properties<9>) == 104 && sizeof(Properties<11>) == 112 && sizeof(Properties<12>) == 128);

}  // namespace sennit::abi
