#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/sharing_settings.h"
#include "net/progress/doorbell.h"
#include "net/sharing/neighbours.h"
#include "net/sharing/outlook.h"
#include "net/status/status.h"

namespace sennit::net::sharing {

// A NIC, as all the processes of a host name it.
struct Uplink {
  // In a key: no device is behind it, so seen from another network namespace it may be any NIC.
  static constexpr uint64_t kVirtual = 1;

  uint64_t key = 0;  // never 0
  double nominal_rate = 0;
};

// One process's part in sharing the host's NICs, for all its endpoints. It learns the rhythm, agrees on the standing,
// and watches the neighbours, on a thread of its own, so that nothing they do can hold up an endpoint.
// Any thread may call it.
class Arbiter {
 public:
  struct Member {
    std::string job;
    SharingSettings settings;
    uint64_t machine = 0;
    uint64_t container = 0;
  };

  // This process's, which lives while anyone holds it. The first caller's `member` counts. Throws.
  static std::shared_ptr<Arbiter> of_this_process(const Member& member);

  explicit Arbiter(const Member& member);
  ~Arbiter();

  // Null if the board is full.
  Slot* take_slot(const Uplink& uplink);
  void give_back(Slot& slot);

  // An endpoint has sent so much more, and was held back for so long. `busy` is whether it has transfers open.
  void note_traffic(bool was_busy, bool busy, uint64_t bytes, Duration yielded);

  // Changes whenever the next two may have.
  uint32_t edition() const { return edition_.load(std::memory_order_relaxed); }
  Verdict verdict() const;
  Outlook outlook(const Slot& slot) const;

  // From another of the job's processes.
  void hear(const Verdict& verdict);

  // The jobs that share a NIC with this one, and this one, first to last.
  std::vector<Status::Contender> order() const;

 private:
  struct WatchedNic {
    Forecaster forecaster;
    Outlook outlook;
  };

  // A job, by its process on this host that has sent most.
  struct Spokesman {
    std::string name;
    Poster poster;
    bool own = false;
  };

  void serve();
  bool tick(Time now);
  Poster draft_poster(Time now, std::span<const Neighbour* const> neighbours);
  bool is_kin(const Neighbour& neighbour) const;
  uint64_t senders_like_this(std::span<const Neighbour* const> neighbours) const;
  void watch_nics(Time now, const Poster& own, std::span<const Neighbour* const> neighbours);

  Introduction introduction_;
  Declared declared_;
  std::shared_ptr<Board> board_ = std::make_shared<Board>();
  std::atomic<uint32_t> edition_{1};

  std::mutex traffic_mutex_;
  RhythmLearner learner_;
  int busy_endpoints_ = 0;
  uint64_t bytes_sent_ = 0;

  mutable std::mutex mutex_;
  Agreement agreement_;
  std::map<uint64_t, WatchedNic> nics_;
  std::map<Standing, Spokesman> order_;

  // The thread's own.
  Ranker ranker_;
  Poller poller_{1, -1};
  Doorbell doorbell_{poller_, [] { return false; }};
  Neighbours neighbours_;
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

}  // namespace sennit::net::sharing
