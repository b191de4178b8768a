// Dissemination: in round i a rank signals those 1 to k - 1 times k^i places after it, once it has heard all earlier
// rounds. log_k(n) rounds; at k = n everyone signals everyone. A tree takes twice the rounds and the fewest messages.
#include "collectives/algorithms/phases.h"

namespace sennit::algorithms {
namespace {

void disseminate(Builder& build, int64_t radix) {
  Team team = build.everyone();
  Ready heard = Ready::kNow;
  for (int64_t unit = 1; unit < team.size; unit *= radix) {
    int64_t limit = std::min<int64_t>(unit * radix, team.size);
    for (int64_t distance = unit; distance < limit; distance += unit) {
      build.send(team.neighbour(static_cast<int>(distance)), kInwardTag, no_data(heard));
    }
    for (int64_t distance = unit; distance < limit; distance += unit) {
      heard =
          build.both(heard, build.receive(team.neighbour(-static_cast<int>(distance)), kInwardTag, no_data()).ready);
    }
  }
}

}  // namespace

void barrier(Builder& build) {
  if (build.plan().algorithm == Algorithm::kDissemination) {
    disseminate(build, build.plan().radix);
    return;
  }
  Tree tree{0, build.plan().radix};
  Ready arrived = tree_reduce(build, tree, no_data(), partial_sum()).ready;
  tree_broadcast(build, tree, no_data(build.funnel(arrived)), no_data());
}

}  // namespace sennit::algorithms
