#pragma once

#include <optional>
#include <string>
#include <vector>

#include "collectives/plan.h"
#include "collectives/roster.h"
#include "collectives/servers/messages.h"
#include "collectives/servers/misses.h"

namespace sennit::servers {

// What rank 0 got from one place of SENNIT_SERVERS, and tells the other ranks.
struct Posting {
  Offer offer;
  uint64_t accepted = 0;
};

// One rank's view of its group's servers. Used under the endpoint's lock.
//
// A rank gives a server up as soon as it or any other has lost it. Plans cannot follow so soon, since ranks make them
// at different times: they leave a server out from a fixed number of calls after the first whose vote found it lost.
class Pool {
 public:
  static constexpr uint32_t kCallsUntilLeftOut = 1024;

  explicit Pool(Roster& roster) : roster_(roster) {}

  // For rank 0, without the lock. It warns of each server that cannot be had, and never throws for one.
  std::vector<Posting> apply(const Cluster& cluster);

  // Adds the servers to the roster and the cluster, and greets them.
  void join(const std::vector<Posting>& postings, Cluster& cluster);
  void start_watching() { last_tick_ = Clock::now(); }
  void leave();

  size_t size() const { return silences_.size(); }

  // False if that is no news. `why` completes "carrying on without the reduction server NAME: ".
  bool give_up(size_t server, std::string_view why);

  struct Trouble {
    size_t server;
    std::string why;
  };
  // A server that should be given up, if any; none before start_watching. Call it on each tick, with the time that the
  // open collectives may wait.
  std::optional<Trouble> find_trouble(Time now, Duration timeout);

  void note_verdict(const ServerSet& lost, uint32_t sequence);
  // Equal on all ranks, once the calls that are kCallsUntilLeftOut or more before this one have ended.
  ServerSet left_out_of(uint32_t sequence);

 private:
  int peer_of(size_t server) const { return roster_.size() + static_cast<int>(server); }

  Roster& roster_;
  std::shared_ptr<Misses> misses_;  // only rank 0 has it, and speaks
  std::vector<Duration> silences_;
  std::vector<std::optional<uint32_t>> left_out_from_;
  size_t most_left_out_ = 0;
  std::optional<Time> last_tick_;
};

}  // namespace sennit::servers
