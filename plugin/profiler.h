#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <optional>

#include "plugin/trace/timeline.h"

namespace sennit::plugin {

struct Communicator {
  uint64_t id = 0;
  std::string_view name;
  int nodes = 0;
  int ranks = 0;
  int rank = 0;
};

// A collective, send or receive that NCCL hands to the GPU, in NCCL's words.
struct Launch {
  std::string_view function;
  std::string_view type;
  size_t count = 0;
  std::string_view algorithm = {};
  std::string_view protocol = {};
  std::optional<uint64_t> sequence = {};
  std::optional<int> channels = {};
  std::optional<int> root = {};
  std::optional<int> peer = {};
};

// Turns NCCL's events into a timeline. Thread-safe.
class Profiler {
 public:
  // NCCL hands back tickets whose communicator has ended, and those of other processes. So they are numbers and not
  // addresses, and unknown ones are ignored. Zero is none.
  using Ticket = uintptr_t;
  static constexpr Ticket kIgnored = 1;

  // The first `start` makes the process's one, which is never destroyed. `running` is null until then, in a forked
  // child until that calls `start`, and once the trace has ended.
  static void start(const std::string& path);
  static Profiler* running();

  explicit Profiler(const std::string& path);

  Ticket add(const Communicator& communicator);
  void remove(Ticket communicator);

  Ticket launch(Ticket communicator, const Launch& launch);

  // A launch is on the network while any of its transfers is open. `end_transfer` ignores a launch's own ticket.
  Ticket begin_transfer(Ticket launch);
  void end_transfer(Ticket transfer);

  Timeline& timeline() { return timeline_; }

 private:
  struct Rows {
    Row launches;
    Row network;
  };
  struct Launched {
    Ticket communicator;
    std::string name;
    std::string details;
    Time when;
    Time on_network = {};
    int transfers = 0;
  };

  Launched* find(Ticket launch);

  Timeline timeline_;
  std::mutex mutex_;
  std::map<Ticket, Rows> communicators_;
  Ticket next_communicator_;
  std::deque<Launched> recent_;
  Ticket oldest_;  // of `recent_`. Launches have even tickets, and their transfers the odd ones after them
};

}  // namespace sennit::plugin
