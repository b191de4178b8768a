#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <tuple>
#include <vector>

#include "collectives/group.h"
#include "plugin/devices.h"

namespace sennit::plugin {

// What all communicators of a process share, net and CollNet alike. Thread-safe.
class Runtime {
 public:
  // For an init: the runtime in use, or else a new one from the settings as they are now. Warns and throws Declined if
  // they are bad or sennit steps aside.
  static std::shared_ptr<Runtime> start();

  // For calls that come without a context: that of the latest init. Throws if there was none, or it failed.
  static std::shared_ptr<Runtime> current();

  // With a `refusal` it lists its devices, but every connection fails with that error.
  Runtime(Settings settings, net::Host host, std::optional<Error> refusal = std::nullopt);

  const Offer& offer() const { return offer_; }
  int device_count() const { return static_cast<int>(devices_.size()); }
  // Throws if there is no such device.
  const Device& device(int index) const;

  // Made on first use. It ends, with its threads and descriptors, when its last holder lets go.
  // An engine's queue pairs share their ports and their marks, so with RDMA there is one for each device and marking.
  std::shared_ptr<Engine> engine(int device_index, int traffic_class);

  // Logs what is in use, once.
  void announce(int net_version);

  // CollNet is not told a communicator's traffic class, so the net leaves it here, once per local rank.
  void add_traffic_class(uint64_t communicator, int traffic_class);
  void remove_traffic_class(uint64_t communicator);
  int traffic_class(uint64_t communicator);

 private:
  using EngineKey = std::tuple<int, std::optional<int>, std::optional<int>>;  // device, service level, traffic class

  bool engine_lives();

  const Settings settings_;
  const net::Host host_;
  const std::optional<Error> refusal_;
  const Offer offer_;
  const std::vector<Device> devices_;
  const unsigned forks_;
  std::atomic<bool> announced_{false};
  std::mutex mutex_;
  std::map<EngineKey, std::weak_ptr<Engine>> engines_;
  std::multimap<uint64_t, int> traffic_classes_;
};

}  // namespace sennit::plugin
