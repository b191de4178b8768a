#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "net/verbs/port.h"

namespace sennit::net::verbs {

using Ports = std::vector<std::shared_ptr<const Port>>;

// A range of the caller's memory, registered with each port when that first needs it.
class Registration final : public Pinned {
 public:
  // Runs when the locked-memory limit is reached. True if it released anything.
  using MakeRoom = std::function<bool()>;

  Registration(Ports ports, const LastingMemory& memory, MakeRoom make_room = {});
  ~Registration() override;

  uintptr_t begin() const { return reinterpret_cast<uintptr_t>(memory_.data); }
  uintptr_t end() const { return begin() + memory_.bytes; }
  bool holds(const std::byte* data, size_t bytes) const {
    return begin() <= reinterpret_cast<uintptr_t>(data) && reinterpret_cast<uintptr_t>(data) + bytes <= end();
  }
  bool has_failed() const { return failed_ != 0; }

  // Throws if it cannot be done.
  void register_with(int port, Region::Order order);
  // A GPU's descriptor is about to be closed, so no further port can follow.
  void seal() { sealed_ = true; }

  bool on_gpu() const override { return memory_.on_gpu; }
  std::optional<Keys> keys_for(int port) override;

 private:
  struct Regions {
    Ports ports;
    std::array<Region, kMostPorts> by_port;
  };

  // The errno, or 0.
  int try_port(int port, Region::Order order = Region::Order::kRelaxed);

  std::unique_ptr<Regions> regions_;
  LastingMemory memory_;
  MakeRoom make_room_;
  PortSet failed_ = 0;
  bool sealed_ = false;
  unsigned forks_ = fork_count();
};

// Warns, once in a process, that payloads are copied for this reason.
void warn_of_copying(const char* reason);

}  // namespace sennit::net::verbs
