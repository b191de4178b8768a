#pragma once

#include <c10/core/Stream.h>
#include <c10/core/impl/VirtualGuardImpl.h>

// CUDA streams, through c10's interface for any device: so the backend compiles without CUDA's headers.
namespace sennit::pytorch {

inline c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

// The backend's own, for what follows a job's end. The script's streams may be full of later work by then.
c10::Stream landing_stream(c10::Device device);

}  // namespace sennit::pytorch
