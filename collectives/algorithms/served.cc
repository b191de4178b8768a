// Direct, with reduction servers among the owners. Several ranks of a host first reduce onto lanes, as in two levels.
//
// A server may die having answered only some workers. So a block has two schedules. The first overwrites no input that
// a server was to add up, and ends in a vote on which servers are lost. In the second, all workers add up the parts of
// those among themselves, and take the other servers' results.
#include <vector>

#include "base/per_thread.h"
#include "collectives/algorithms/phases.h"
#include "collectives/algorithms/tuning.h"
#include "collectives/servers/messages.h"

namespace sennit {
namespace algorithms {
namespace {

enum TagBase : uint32_t { kVoteTags = 4, kFirstRepairTags = 8, kTagsOfRepair = 4 };

// What both schedules know of a block. They must place it alike in scratch memory.
class ServedBlock {
 public:
  explicit ServedBlock(Builder& build)
      : build_(build),
        local_(build.layout().hosts == 1 ? Team{} : build.this_host()),
        block_(build.piece_of(build.shape().count)),
        lanes_(block_.bytes, build.element_bytes(), local_.size, build.plan().owners),
        verdict_(build.scratch(sizeof(ServerSet))) {
    if (!has_seat()) return;
    across_ = build.layout().hosts == 1 ? build.everyone() : build.lane_across_hosts(local_.self);
    Extent lane = lanes_.of(local_.self);
    output_ = output_at(block_).slice(lane);
    input_ = local_.size == 1 ? input_at(block_) : build.scratch(lane.bytes);
    divide(lane.bytes);
    results_ = local_.size == 1 && build.shape().in_place ? build.scratch(own_.offset) : output_;
  }

  void attempt() {
    if (local_.size > 1) {
      input_ = direct_reduce_scatter(build_, local_, lanes_, input_at(block_), {false, input_, false});
    }
    Ready answered = Ready::kNow;
    if (has_seat()) {
      for (int turn = 0; turn < std::ssize(parts_); ++turn) {
        // Staggered, so that no server is everyone's first.
        auto server = static_cast<size_t>((turn + across_.self) % std::ssize(parts_));
        if (parts_[server].bytes > 0) answered = build_.both(answered, entrust(server));
      }
      if (own_.bytes > 0) reduce_among_workers(own_);
    }
    vote(answered);
  }

  void conclude(const ServerSet& lost) {
    Ready filled = Ready::kNow;
    for (size_t first = 0, end = 0; has_seat() && first < parts_.size(); first = end) {
      Extent run{parts_[first].offset, 0};
      for (end = first; end < parts_.size() && lost[end] == lost[first]; ++end) run.bytes += parts_[end].bytes;
      if (run.bytes > 0 && lost[first]) {
        build_.add_to_tags(kFirstRepairTags + static_cast<uint32_t>(first) * kTagsOfRepair);
        filled = build_.both(filled, reduce_among_workers(run));
      } else if (run.bytes > 0 && results_.place.space == Space::kScratch) {
        filled = build_.both(filled, build_.copy(results_.slice(run), output_.slice(run)).ready);
      }
    }
    build_.add_to_tags(0);
    if (local_.size == 1) return;
    direct_all_gather(build_, local_, lanes_, output_.after(build_.funnel(filled)), output_at(block_));
  }

 private:
  bool has_seat() const { return lanes_.is_owner(local_.self); }

  // The servers' parts come first, by their speeds, and the workers own the rest.
  void divide(uint64_t bytes) {
    const Plan& plan = build_.plan();
    const std::vector<double>& speeds = build_.layout().server_mbps;
    double capacity = 0;
    for (size_t server = 0; server < speeds.size(); ++server) capacity += plan.servers[server] ? speeds[server] : 0;
    uint64_t unit = cutting_unit(bytes / plan.servers.count(), build_.element_bytes());
    double so_far = 0;
    uint64_t offset = 0;
    parts_.clear();
    for (size_t server = 0; server < speeds.size(); ++server) {
      so_far += plan.servers[server] ? speeds[server] : 0;
      auto end = static_cast<uint64_t>(static_cast<double>(bytes) * (plan.served * (so_far / capacity)));
      end = std::min(round_up(end, unit), bytes);
      parts_.push_back({offset, end - offset});
      offset = end;
    }
    own_ = {offset, bytes - offset};
  }

  Ready entrust(size_t server) {
    int peer = build_.size() + static_cast<int>(server);
    Ready received = build_.receive(peer, servers::kPartTag, results_.slice(parts_[server])).ready;
    return build_.both(received, build_.send(peer, servers::kPartTag, input_.slice(parts_[server])));
  }

  Ready reduce_among_workers(Extent extent) {
    Data output = output_.slice(extent);
    Parts parts(extent.bytes, build_.element_bytes(), across_.size, across_.size);
    Target target = total_into(output.slice(parts.of(across_.self)), true);
    Data own = direct_reduce_scatter(build_, across_, parts, input_.slice(extent), target);
    return build_.both(own.ready, direct_all_gather(build_, across_, parts, own, output));
  }

  void vote(Ready answered) {
    build_.add_to_tags(kVoteTags);
    tree_vote(build_, {0, kVoteChildren}, verdict_, answered);
    build_.add_to_tags(0);
  }

  struct Workspace {
    std::vector<Extent> parts;
  };

  Builder& build_;
  Team local_;
  Extent block_;
  Parts lanes_;
  Data verdict_;

  // Of a rank that has a seat. All are about its lane.
  Team across_;
  Data input_;
  Data output_;
  Data results_;
  std::vector<Extent>& parts_ = per_thread<Workspace>().parts;  // by server
  Extent own_;
};

}  // namespace

void served_all_reduce(Builder& build) { ServedBlock(build).attempt(); }

}  // namespace algorithms

void build_sequel(const Cluster& cluster, const Shape& shape, const Plan& plan, int rank, uint32_t block,
                  const ServerSet& lost, Schedule& into) {
  algorithms::Builder build(cluster, shape, plan, rank, block, into);
  build.keep_empty_messages(false);
  algorithms::ServedBlock(build).conclude(lost);
  build.finish();
}

uint64_t server_scratch(uint64_t hosts, uint64_t bytes) {
  return (hosts + 1) * algorithms::round_up(bytes, algorithms::kCacheLine);
}

// Written out, since a server knows nothing of the call that a Builder needs.
void build_server_schedule(int first_seat, int hosts, uint64_t bytes, uint32_t divisor, Schedule& into) {
  const auto count = static_cast<uint32_t>(hosts);
  const uint64_t slot = algorithms::round_up(bytes, algorithms::kCacheLine);
  const Place result{Space::kScratch, count * slot};
  into.steps.assign(2 * count + 1, {});
  into.sources.resize(count);
  into.successors.resize(size_t{2} * count);
  into.scratch_bytes = server_scratch(count, bytes);
  for (uint32_t host = 0; host < count; ++host) {
    Step& receive = into.steps[host];
    Step& send = into.steps[count + 1 + host];
    receive.action = Action::kReceive;
    receive.place = into.sources[host] = {Space::kScratch, host * slot};
    receive.first_successor = host;
    receive.successors = 1;
    send.action = Action::kSend;
    send.place = result;
    send.waits_for = 1;
    receive.bytes = send.bytes = bytes;
    receive.peer = send.peer = first_seat + static_cast<int>(host);
    receive.tag = send.tag = servers::kPartTag;
    into.successors[host] = count;
    into.successors[count + host] = count + 1 + host;
  }
  Step& sum = into.steps[count];
  sum.action = Action::kReduce;
  sum.place = result;
  sum.bytes = bytes;
  sum.divisor = divisor;
  sum.waits_for = sum.sources = sum.first_successor = sum.successors = count;
}

}  // namespace sennit
