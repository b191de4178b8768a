#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/settings.h"
#include "collectives/schedule.h"
#include "collectives/server_set.h"
#include "collectives/shape.h"

// Pure functions from a call to the steps that carry it out. Nothing here is measured, so equal arguments give all
// ranks the same plan, in every run.
namespace sennit {

// What a rank tells the others when a group starts. Nominal values only.
struct Member {
  uint64_t host_id = 0;
  uint64_t kernel_id = 0;  // ranks with the same kernel share its cores
  int32_t kernel_cores = 1;
  int32_t speed_mbps = 0;  // of its NICs together; 0 if unknown
  bool shares_memory = false;
  bool loopback_only = false;
};

// What a reduction server tells a group.
struct ServerHost {
  uint64_t host_id = 0;
  int32_t speed_mbps = 0;  // 0 if unknown
};

enum class LinkKind : uint8_t { kSharedMemory, kLoopback, kNetwork };

// What `prepare` derives from the members. The defaults describe one host.
struct Layout {
  std::vector<int> by_host;      // all ranks, host after host; hosts in the order of their lowest ranks
  std::vector<int> host_starts;  // where each host begins in `by_host`, and the end
  std::vector<int> host_of;      // by rank
  std::vector<int> position_of;  // by rank: where it is in `by_host`
  int hosts = 1;
  int fewest_per_host = 1;
  int most_per_host = 1;
  double ranks_per_core = 1;  // on the most crowded kernel
  int32_t speed_mbps = 0;     // of the slowest host that knows its own
  LinkKind within_host = LinkKind::kLoopback;
  LinkKind across_hosts = LinkKind::kNetwork;
  std::vector<double> server_mbps;  // what each server adds

  bool spans_network() const { return hosts > 1 && across_hosts == LinkKind::kNetwork; }
};

// A group's members and the settings that they share.
struct Cluster {
  std::vector<Member> members;
  std::vector<ServerHost> servers;
  bool over_verbs = false;  // all members have RDMA
  bool deterministic = false;
  AlgorithmChoice algorithm = AlgorithmChoice::kAuto;
  int radix = 2;
  uint64_t block_size = 0;
  Wire wire = Wire::kExact;
  Layout layout;

  int size() const { return static_cast<int>(members.size()); }
};

// Fills `layout`. Call it again whenever the members change.
void prepare(Cluster& cluster);

// docs/algorithms.md describes each.
enum class Algorithm : uint8_t {
  kLocal,
  kOneShot,
  kDirect,
  kSplit,
  kExchange,
  kRadix,
  kRing,
  kTree,
  kTwoLevel,
  kTwoLevelExchange,
  kDissemination,
  kServed,
};

// How a call is cut and routed. Blocks are independent of each other, and every rank starts them in order.
struct Plan {
  uint32_t blocks = 1;        // at least 1; differs between ranks only for an uneven all-to-all
  uint64_t block_bytes = 0;   // what one block counts against the window
  uint64_t window_bytes = 0;  // how much of a group's traffic to keep in flight
  bool streaming = false;     // the call is large enough to store `final` steps past the cache
  Coding coding = Coding::kPlain;
  bool throttled = false;  // the user has said that the links are the limit; see throttle.h

  // The planner's own.
  Algorithm algorithm = Algorithm::kLocal;
  bool empty = false;   // there is nothing to move, so the call runs as a barrier
  int radix = 0;        // groups per level; of a tree, children per rank
  int owners = 1;       // how many ranks a block is divided among; in two levels, how many of each host
  uint64_t stride = 0;  // the bytes that a block takes from the buffer, or from each share if there is one per rank
  ServerSet servers;    // those among the owners
  double served = 0;    // the fraction that they own
};

// For every collective but send and receive. With `rank_order`, as under SENNIT_DETERMINISTIC.
// No rank's part can end before every rank has started its own, even with nothing to move: so ranks that disagree
// about a call always meet, and none reports success.
// The servers in `lost` are left out.
Plan plan_call(const Cluster& cluster, const Shape& shape, bool rank_order = false, const ServerSet& lost = {});

// For a send or receive. On host memory it is one message, which the link cuts into frames.
Plan plan_pair(const Shape& shape);

// Replaces the contents of `into`, and allocates nothing once its vectors and the calling thread's have grown.
void build_schedule(const Cluster& cluster, const Shape& shape, const Plan& plan, int rank, uint32_t block,
                    Schedule& into);

// The second schedule of a block whose first has a sequel. `lost` is the verdict that the first ended with.
void build_sequel(const Cluster& cluster, const Shape& shape, const Plan& plan, int rank, uint32_t block,
                  const ServerSet& lost, Schedule& into);

// The ranks that send to servers: as many lanes as the smallest host has ranks, each with a seat on every host.
struct Seating {
  int hosts = 1;
  int lanes = 1;
};
Seating seating_of(const Cluster& cluster);
std::optional<int> seat_of(const Cluster& cluster, int rank);

// A server's part in a block: it adds what the seats of one lane send, in their order, and sends the result to each.
void build_server_schedule(int first_seat, int hosts, uint64_t bytes, uint32_t divisor, Schedule& into);
uint64_t server_scratch(uint64_t hosts, uint64_t bytes);

// For the log: what a group's servers do for a large sum.
std::string describe_servers(const Cluster& cluster);

// For the log: the algorithm, the block size and the count of blocks.
std::string describe(const Plan& plan);

}  // namespace sennit
