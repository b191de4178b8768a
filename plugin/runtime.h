#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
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

  Runtime(Settings settings, net::Host host);

  int device_count() const { return static_cast<int>(devices_.size()); }
  // Throws if there is no such device.
  const Device& device(int index) const;

  // Made on first use. It ends, with its threads and descriptors, when its last holder lets go.
  std::shared_ptr<Engine> engine();

  // Logs what is in use, once.
  void announce(int net_version);

  // CollNet is not told a communicator's traffic class, so the net leaves the priority here, once per local rank.
  void add_priority(uint64_t communicator, int priority);
  void remove_priority(uint64_t communicator);
  int priority(uint64_t communicator);

 private:
  bool engine_lives();

  const Settings settings_;
  const net::Host host_;
  const std::vector<Device> devices_;
  const unsigned forks_;
  std::atomic<bool> announced_{false};
  std::mutex mutex_;
  std::weak_ptr<Engine> engine_;
  std::multimap<uint64_t, int> priorities_;
};

}  // namespace sennit::plugin
