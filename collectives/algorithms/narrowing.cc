// Which calls the 16-bit wire takes, and which algorithms it may use for them.
#include "collectives/algorithms/choice.h"
#include "collectives/algorithms/team.h"

namespace sennit::algorithms {
namespace {

// How often a sum is stored on its way.
uint64_t sum_roundings(const Problem& problem, const Plan& plan) {
  switch (plan.algorithm) {
    case Algorithm::kExchange:
    case Algorithm::kRadix:
    case Algorithm::kTree: return levels_of(problem.ranks, plan.radix);
    case Algorithm::kRing: return problem.ranks - 1;
    case Algorithm::kTwoLevel:
    case Algorithm::kTwoLevelExchange: return 1 + levels_of(problem.cluster.layout.hosts, plan.radix);
    default: return 1;
  }
}

// Whether an all-reduce loads no link more than a ring would.
bool sends_least(const Problem& problem, const Plan& plan) {
  switch (plan.algorithm) {
    case Algorithm::kOneShot: return problem.ranks == 2;
    case Algorithm::kDirect: return plan.owners == problem.ranks;
    case Algorithm::kTwoLevelExchange: return problem.cluster.layout.hosts == 2;
    case Algorithm::kExchange:
    case Algorithm::kTree: return false;
    default: return true;
  }
}

}  // namespace

Coding coding_allowed(const Problem& problem) {
  const Shape& shape = problem.shape;
  if (problem.cluster.wire == Wire::kExact || problem.ranks == 1 || problem.empty) return Coding::kPlain;
  if (shape.type != DataType::kFloat32 || shape.on_device || !is_sum(shape.op)) return Coding::kPlain;
  if (reduces(shape.collective)) {
    uint64_t bytes = shape.sum_bytes != 0 ? shape.sum_bytes : problem.total;
    return bytes >= kLeastNarrowedBytes ? Coding::kNarrowed : Coding::kPlain;
  }
  bool gathers_sums = shape.collective == Collective::kAllGather && shape.sum_bytes >= kLeastNarrowedBytes;
  return gathers_sums ? Coding::kPacked : Coding::kPlain;
}

bool narrows_in_rank_order(const Cluster& cluster) {
  const Layout& layout = cluster.layout;
  return cluster.size() <= kMostRanksRoundedTwice && (layout.hosts == 1 || layout.most_per_host == 1);
}

bool suits_wire(const Problem& problem, const Plan& plan) {
  if (!problem.narrowed) return true;
  bool is_chain = plan.algorithm == Algorithm::kTree && plan.radix == 1;
  if (is_chain || 1 + sum_roundings(problem, plan) > kMostRoundings) return false;
  // The setting says that the links are the limit, whatever their nominal speed; and a small call is part of a large.
  bool is_chosen_freely = problem.cluster.algorithm == AlgorithmChoice::kAuto;
  return !is_chosen_freely || problem.shape.collective != Collective::kAllReduce || sends_least(problem, plan);
}

}  // namespace sennit::algorithms
