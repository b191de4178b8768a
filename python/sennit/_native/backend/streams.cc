#include "streams.h"

#include <map>
#include <mutex>

#include "process.h"

namespace sennit::pytorch {
namespace {

struct LandingStreams {
  std::mutex mutex;
  std::map<c10::DeviceIndex, c10::Stream> of_device;
};

}  // namespace

// PyTorch hands out the streams of a small pool in turn. Taking only one leaves the others to the script.
c10::Stream landing_stream(c10::Device device) {
  auto& streams = of_this_process<LandingStreams>();
  std::lock_guard lock(streams.mutex);
  auto known = streams.of_device.find(device.index());
  if (known != streams.of_device.end()) return known->second;
  c10::Stream urgent = c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device, true);
  return streams.of_device.emplace(device.index(), urgent).first->second;
}

}  // namespace sennit::pytorch
