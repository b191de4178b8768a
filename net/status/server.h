#pragma once

#include <functional>

#include "base/descriptor.h"
#include "net/status/status.h"

namespace sennit::net {

// A server's socket is named this, then "USER-PROCESS-ENDPOINT".
inline constexpr std::string_view kStatusSocketPrefix = "sennit-status-";

// Writes a snapshot to each caller of its own user, or root, and hangs up. It reads nothing from callers, and is not
// polled with the rails, so they can neither steer nor slow a job.
class StatusServer {
 public:
  // An endpoint that cannot listen works all the same.
  explicit StatusServer(uint64_t endpoint);

  // For each tick. Never blocks or throws, and runs `fill` at most once.
  void answer_callers(const std::function<void(Status&)>& fill) noexcept;

 private:
  Descriptor listener_;
  std::string job_;
};

}  // namespace sennit::net
