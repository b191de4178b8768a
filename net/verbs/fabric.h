#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "net/progress/errands.h"
#include "net/verbs/flusher.h"
#include "net/verbs/memory.h"

namespace sennit::net::verbs {

// An endpoint's RDMA ports, their state, and what its rails share. Used under the endpoint's lock.
class Fabric {
 public:
  static constexpr uint32_t kLargeRing = uint32_t{128} << 10;

  // Opens the host's first ports. Throws if none can be opened.
  Fabric(const Settings& settings, const Host& host, Poller& poller);

  const RdmaSettings& settings() const { return settings_; }
  size_t size() const { return ports_.size(); }
  size_t own_ports() const { return own_; }
  const Port& port(int index) const { return *ports_[index]; }
  Memory& memory() { return memory_; }
  Errands& errands() { return errands_; }

  // GPU memory is registered with an endpoint's own ports and one spare, since it cannot be registered later.
  static size_t direct_ports(size_t own, size_t all) { return std::min(own + 1, all); }

  // A port that is down keeps its last address.
  const PortAddress& address(int index) const { return states_[index].address; }
  PortSet ports_up() const;
  // Rises with each change to the addresses or to which ports are up.
  uint32_t version() const { return version_; }
  // Has the port looked at again soon, in case an event was missed.
  void doubt(int index) { states_[index].doubted = true; }

  CompletionQueue& queue_with_seat(int index);
  uint32_t next_ring_bytes() const;
  void count_ring(uint32_t bytes, int change) { large_rings_ += bytes == kLargeRing ? change : 0; }

  std::unique_ptr<Flush> flush(PortSet ports, Pinned& memory, const std::byte* address);
  void tick(Time now);

 private:
  struct State {
    PortAddress address;
    bool up = false;
    bool doubted = false;
    Time examined;
    std::optional<Watch> events;
    std::list<CompletionQueue> queues;
    std::optional<Flusher> flusher;
  };

  void on_events(int index);
  void examine(int index);
  Flusher& flusher_of(int index);

  const RdmaSettings& settings_;
  Poller& poller_;
  size_t own_ = 0;
  Ports ports_;
  Memory memory_;
  std::vector<State> states_;
  uint32_t version_ = 0;
  int large_rings_ = 0;
  bool warned_of_flush_ = false;
  Errands errands_;  // last, since they hold queue pairs
};

}  // namespace sennit::net::verbs
