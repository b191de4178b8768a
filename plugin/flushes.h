#pragma once

#include <deque>
#include <memory>

#include "plugin/comm.h"

namespace sennit::plugin {

// A receiver's open flushes. None is ever refused, since NCCL takes a null request for a finished one.
class Flushes {
 public:
  explicit Flushes(net::Endpoint& endpoint) : endpoint_(endpoint) {}
  ~Flushes();

  // Both need the endpoint's lock. `start` gives null if there is nothing to wait for.
  Request* start(const net::Link& link, const Registration& registration, const std::byte* address);
  void stop_using(const Registration& registered);

 private:
  struct Slot final : Request {
    net::Endpoint* endpoint = nullptr;
    const Registration* registration = nullptr;  // null while the slot is free
    std::unique_ptr<net::Flush> flush;           // null once its memory was deregistered

    std::optional<size_t> test() override;
  };

  net::Endpoint& endpoint_;
  std::deque<Slot> slots_;
};

}  // namespace sennit::plugin
