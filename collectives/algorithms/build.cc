#include <optional>

#include "collectives/algorithms/level.h"
#include "collectives/algorithms/phases.h"

namespace sennit {
namespace algorithms {
namespace {

// Ranks that disagree about a call run different plans, and could each wait for the other in silence. To rule that
// out, every plan sees to it that any set of ranks without rank 0, left to itself, sends a message to a rank outside
// the set. Where the data does not, an empty announcement goes from ranks to the rank before them, or to rank 0.
struct Announcement {
  std::optional<int> to;
  std::optional<int> from;
};

Announcement down_the_line(const Builder& build) {
  Announcement announcement;
  if (build.rank() > 0) announcement.to = build.rank() - 1;
  if (build.rank() + 1 < build.size()) announcement.from = build.rank() + 1;
  return announcement;
}

Announcement to_rank_zero(const Builder& build, int sender) {
  if (sender == 0 || build.size() == 2) return {};
  if (build.rank() == sender) return {0, std::nullopt};
  if (build.rank() == 0) return {std::nullopt, sender};
  return {};
}

Announcement announcement_of(const Builder& build) {
  const Shape& shape = build.shape();
  if (build.block() != 0) return {};
  switch (build.plan().algorithm) {
    case Algorithm::kExchange:
    case Algorithm::kRadix:
      return Level::is_regular(build.size(), build.plan().radix) ? Announcement{} : down_the_line(build);
    case Algorithm::kTree:
      return build.plan().empty && build.plan().radix >= build.size() - 1 ? Announcement{} : down_the_line(build);
    case Algorithm::kServed:
    case Algorithm::kTwoLevel:
    case Algorithm::kTwoLevelExchange: return down_the_line(build);
    case Algorithm::kDirect: return to_rank_zero(build, shape.root);
    case Algorithm::kSplit:
      return to_rank_zero(build, shape.collective == Collective::kReduce && shape.root == 0 ? 1 : 0);
    default: return {};
  }
}

void copy_locally(Builder& build) {
  const Shape& shape = build.shape();
  if (shape.collective == Collective::kAllToAll) {
    all_to_all(build);
  } else if (!shape.in_place || shape.premultiplied) {
    Extent block = build.piece_of(shape.shares.empty() ? shape.count : shape.shares.front());
    build.copy(input_at(block), output_at(block));
  }
}

void add_steps(Builder& build) {
  if (build.plan().algorithm == Algorithm::kLocal) {
    if (!build.plan().empty) copy_locally(build);
    return;
  }
  switch (build.plan().empty ? Collective::kBarrier : build.shape().collective) {
    case Collective::kAllReduce: all_reduce(build); break;
    case Collective::kReduceScatter: reduce_scatter(build); break;
    case Collective::kAllGather: all_gather(build); break;
    case Collective::kBroadcast: broadcast(build); break;
    case Collective::kReduce: reduce(build); break;
    case Collective::kGather: gather(build); break;
    case Collective::kScatter: scatter(build); break;
    case Collective::kAllToAll: all_to_all(build); break;
    default: barrier(build);
  }
}

}  // namespace
}  // namespace algorithms

void build_schedule(const Cluster& cluster, const Shape& shape, const Plan& plan, int rank, uint32_t block,
                    Schedule& into) {
  algorithms::Builder build(cluster, shape, plan, rank, block, into);
  algorithms::Announcement announcement = algorithms::announcement_of(build);
  if (announcement.to) build.send(*announcement.to, algorithms::kAnnounceTag, algorithms::no_data());
  algorithms::add_steps(build);
  if (announcement.from) build.receive(*announcement.from, algorithms::kAnnounceTag, algorithms::no_data());
  build.finish();
}

}  // namespace sennit
