// The cost model. A block is a series of phases, and each is as slow as its busiest resource: one rank's core, the
// cores of a crowded kernel, or one host's NICs. The first block pays for every round; those after it are pipelined.
#include <algorithm>
#include <cmath>

#include "collectives/algorithms/choice.h"
#include "collectives/algorithms/team.h"
#include "collectives/algorithms/tuning.h"

namespace sennit::algorithms {
namespace {

enum class Reach : uint8_t { kAnywhere, kWithinHost, kAcrossHosts, kNextInRing };

// Counts of messages are per round.
struct Phase {
  double bytes = 0;  // in one message
  double peak = 0;   // messages of the busiest rank, in its busier direction
  double back = 0;   // and in its other direction
  double mean = 0;   // messages that the average rank sends
  bool reduces = false;
  Reach reach = Reach::kAnywhere;
  double rounds = 1;
  bool relayed = false;  // each round is the work of other ranks, so the rounds of successive blocks overlap
};

class Estimate {
 public:
  Estimate(const Problem& problem, const Plan& plan)
      : problem_(problem), plan_(plan), layout_(problem.cluster.layout), ranks_(problem.ranks) {}

  double total() {
    add_phases();
    double in_flight = static_cast<double>(plan_.window_bytes) / static_cast<double>(plan_.block_bytes);
    double each = std::max({core_, kernel_, wire_, held_ / in_flight});
    return handshake_ + first_ + (plan_.blocks - 1) * each;
  }

 private:
  double per_host() const { return layout_.hosts > 1 ? layout_.most_per_host : ranks_; }

  // The fraction of messages that leave their host.
  double remote_fraction(Reach reach) const {
    if (layout_.hosts == 1 || reach == Reach::kWithinHost) return 0;
    if (reach == Reach::kAcrossHosts) return 1;
    return reach == Reach::kNextInRing ? 1 / per_host() : (ranks_ - ranks_ / layout_.hosts) / (ranks_ - 1);
  }

  // Processor time at one end of a message.
  static double end_time(const LinkTuning& link, const Phase& phase) {
    double copied = phase.reduces && link.reduces_in_transport ? phase.bytes / 2 : phase.bytes;
    return (link.overhead + copied / link.rate) / 2;
  }

  double wire_time(const Phase& phase, double remote) const {
    if (remote == 0 || layout_.across_hosts != LinkKind::kNetwork) return 0;
    double senders = phase.reach == Reach::kAcrossHosts ? plan_.owners : per_host();
    senders = std::clamp(phase.mean * ranks_ / phase.peak, 1.0, senders);
    double rate = (layout_.speed_mbps > 0 ? layout_.speed_mbps : kUnknownSpeedMbps) * kUsableSpeed / 8;
    return phase.peak * std::max(senders * remote, 1.0) * phase.bytes / rate;
  }

  void add(const Phase& phase) {
    double remote = remote_fraction(phase.reach);
    const LinkTuning& near = tuning_of(layout_.within_host);
    const LinkTuning& far = tuning_of(layout_.across_hosts);
    double end = std::lerp(end_time(near, phase), end_time(far, phase), remote);
    double operands = phase.reduces ? (phase.peak + 1) * phase.bytes / kReduceRate : 0;
    double core = (phase.peak + phase.back) * end + operands;
    double kernel = phase.mean * (2 * end + operands / phase.peak) * layout_.ranks_per_core;
    double wire = wire_time(phase, remote);
    double latency =
        std::lerp(near.latency, far.latency, phase.reach == Reach::kNextInRing ? remote : std::ceil(remote));
    if (layout_.ranks_per_core > 1) latency += kContextSwitch;

    double round = latency + std::max({core, kernel, wire});
    first_ += phase.rounds * round;
    held_ += (phase.relayed && problem_.shape.collective != Collective::kAllReduce ? 2 : phase.rounds) * round;
    kernel_ += phase.rounds * kernel;
    core_ += (phase.relayed ? 1 : phase.rounds) * core;
    wire_ += (phase.relayed ? 1 : phase.rounds) * wire;
  }

  void add_copy(double bytes) {
    first_ += bytes / kCopyRate;
    core_ += bytes / kCopyRate;
    kernel_ += bytes / kCopyRate * layout_.ranks_per_core;
  }

  // One half, among `members` ranks of which `owners` get a piece.
  void direct(double piece, double members, double owners, bool reducing, Reach reach) {
    add({piece, members - 1, owners - 1, owners * (members - 1) / members, reducing, reach});
  }

  // One half of a radix algorithm, or with `whole` an exchange. `active` is the fraction of ranks that take part.
  void levels(double bytes, int members, bool whole, bool reducing, Reach reach, double active = 1) {
    while (members > 1) {
      int groups = std::min(plan_.radix, members);
      double peers = groups - 1;
      int largest = divide_up(members, groups);
      if (!whole) bytes = bytes * largest / members;
      // The first member of a smaller group has a second client in every larger one.
      add({bytes, peers + members % groups, peers, peers * active, reducing, reach});
      members = largest;
    }
  }

  void tree(double bytes, int children, bool reducing) {
    double depth = 0;
    for (int64_t covered = 1, width = 1; covered < problem_.ranks; covered += width) {
      width *= children;
      ++depth;
    }
    double mean = (ranks_ - 1) / ranks_ / depth;
    Reach reach = children == 1 ? Reach::kNextInRing : Reach::kAnywhere;
    add({bytes, static_cast<double>(children), depth > 1 ? 1.0 : 0.0, mean, reducing, reach, depth, true});
  }

  // The other direction of a rooted call, which only block 0 has.
  void handshake(int children) {
    Estimate empty(problem_, plan_);
    empty.tree(0, children, false);
    handshake_ = empty.first_;
  }

  void rooted(double bytes, bool reducing) {
    if (plan_.algorithm == Algorithm::kSplit) {
      double others = ranks_ - 1;
      add({bytes / others, others, others, others * others / ranks_ / 2, reducing, Reach::kAnywhere, 2, true});
      return;
    }
    int children = plan_.algorithm == Algorithm::kTree ? plan_.radix : problem_.ranks - 1;
    tree(bytes, children, reducing);
    handshake(children);
  }

  void half(double bytes, bool reducing) {
    double piece = bytes / plan_.owners;
    switch (plan_.algorithm) {
      case Algorithm::kRadix:
        levels(bytes, problem_.ranks, false, reducing, Reach::kAnywhere);
        if (problem_.has_shares() && plan_.blocks > 1) add_copy(bytes);
        break;
      case Algorithm::kRing: add({piece, 1, 1, 1, reducing, Reach::kNextInRing, ranks_ - 1}); break;
      case Algorithm::kTree: tree(bytes, plan_.radix, reducing); break;
      case Algorithm::kTwoLevel:
      case Algorithm::kTwoLevelExchange: two_level_half(piece, reducing); break;
      case Algorithm::kDirect: direct(piece, ranks_, plan_.owners, reducing, Reach::kAnywhere); break;
      default:
        if (reducing) levels(bytes, problem_.ranks, true, true, Reach::kAnywhere);
    }
  }

  void two_level_half(double lane, bool reducing) {
    direct(lane, per_host(), plan_.owners, reducing, Reach::kWithinHost);
    bool whole = plan_.algorithm == Algorithm::kTwoLevelExchange;
    if (reducing || !whole)
      levels(lane, layout_.hosts, whole, reducing, Reach::kAcrossHosts, plan_.owners / per_host());
  }

  void barrier() {
    if (plan_.algorithm == Algorithm::kTree) {
      tree(0, plan_.radix, false);
      tree(0, plan_.radix, false);
      return;
    }
    for (int64_t unit = 1; unit < problem_.ranks; unit *= plan_.radix) {
      auto peers = static_cast<double>(std::min<int64_t>(plan_.radix - 1, (problem_.ranks - 1) / unit));
      add({0, peers, peers, peers});
    }
  }

  void add_phases() {
    Collective collective = problem_.shape.collective;
    double bytes = static_cast<double>(problem_.total) / plan_.blocks;
    if (plan_.empty) {
      barrier();
    } else if (collective == Collective::kBroadcast || collective == Collective::kReduce) {
      rooted(bytes, reduces(collective));
    } else {
      if (reduces(collective)) half(bytes, true);
      if (collective != Collective::kReduceScatter) half(bytes, false);
    }
  }

  const Problem& problem_;
  const Plan& plan_;
  const Layout& layout_;
  double ranks_;
  double handshake_ = 0;
  double first_ = 0;  // a block by itself
  double held_ = 0;   // how long it keeps its place in a window
                      // What a block takes of each resource.
  double core_ = 0;
  double kernel_ = 0;
  double wire_ = 0;
};

}  // namespace

double estimate(const Problem& problem, const Plan& plan) {
  if (problem.ranks == 1) return 0;
  return Estimate(problem, plan).total();
}

}  // namespace sennit::algorithms
