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
  // Each port has its own, so that one whose connections block holds up no spare.
  Errands& errands(int index) { return *states_[index].errands; }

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
  void on_rail_made(uint32_t ring_bytes);
  void on_rail_gone(uint32_t ring_bytes);
  // A NIC takes about a millisecond to make a rail, in which nothing is polled. So only so many begin between ticks.
  bool may_begin_rail() const;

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
    std::unique_ptr<Errands> errands;  // last, since they may hold queue pairs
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
  int rails_this_tick_ = 0;
};

}  // namespace sennit::net::verbs
