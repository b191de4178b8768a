#include "collectives/plan.h"

#include <array>
#include <optional>

#include "base/error.h"
#include "collectives/algorithms/choice.h"
#include "collectives/algorithms/team.h"
#include "collectives/algorithms/tuning.h"

namespace sennit {
namespace algorithms {
namespace {

bool is_small_float(DataType type) { return is_float(type) && size_of(type) < sizeof(float); }

// A relayed partial sum is stored in the element type. In these types it can overflow although the average fits, and
// dividing first would lose the small values instead.
bool average_needs_one_pass(const Shape& shape) {
  return shape.op == ReduceOp::kAvg && is_small_float(shape.type) && shape.type != DataType::kBfloat16;
}

// Fewer owners save messages only while each owner's part fits in one.
bool is_lopsided(const Problem& problem, const Plan& plan) {
  if (problem.shape.collective != Collective::kAllReduce || plan.blocks == 1) return false;
  if (plan.algorithm == Algorithm::kDirect) return plan.owners < problem.ranks;
  bool two_levels = plan.algorithm == Algorithm::kTwoLevel || plan.algorithm == Algorithm::kTwoLevelExchange;
  return two_levels && plan.owners < problem.cluster.layout.fewest_per_host;
}

double handicap(const Problem& problem, const Plan& plan) {
  int peers = keeps_rank_order(plan.algorithm) ? problem.ranks : plan.radix;
  if (peers > kManyPeers) return kManyPeersHandicap;
  if (plan.empty || keeps_rank_order(plan.algorithm)) return 1;
  bool rounds = problem.narrowed || (reduces(problem.shape.collective) && is_small_float(problem.shape.type));
  return rounds ? kSmallFloatHandicap : kRelayHandicap;
}

// The cheapest of the plans offered; of equals, the first.
struct Contest {
  const Problem& problem;
  bool rank_order;
  std::optional<Plan> best;
  double best_cost = 0;

  void consider(Plan plan) {
    if (rank_order && !plan.empty && !keeps_rank_order(plan.algorithm)) return;
    if (!suits_wire(problem, plan) || !cut(problem, plan) || is_lopsided(problem, plan)) return;
    double cost = estimate(problem, plan) * handicap(problem, plan);
    if (best && cost >= best_cost) return;
    best = plan;
    best_cost = cost;
  }
};

std::optional<Plan> cheapest(const Problem& problem, AlgorithmChoice choice, bool rank_order) {
  Contest contest{problem, rank_order, std::nullopt};
  list_candidates(problem, choice, [&contest](Plan plan) { contest.consider(plan); });
  return contest.best;
}

Plan choose(const Problem& problem, bool rank_order) {
  std::optional<Plan> plan = cheapest(problem, problem.cluster.algorithm, rank_order);
  if (!plan) plan = cheapest(problem, AlgorithmChoice::kAuto, rank_order);
  if (!plan) {
    fail(Fault::kInvalidArgument,
         "this {} of {} bytes needs more than 2^32 blocks; raise SENNIT_BLOCK_SIZE, or divide it into several calls",
         name_of(problem.shape.collective), problem.total);
  }
  return *plan;
}

// A long ring rounds too often to be narrowed. Where it beats every plan that may be, the call stays exact.
Plan choose_narrowed(const Problem& exact, bool rank_order) {
  Problem narrowed(exact.cluster, exact.shape, true);
  if (rank_order || narrows_in_rank_order(exact.cluster)) return choose(narrowed, true);
  Plan plan = choose(narrowed, false);
  Plan plain = choose(exact, false);
  return plain.algorithm == Algorithm::kRing && estimate(exact, plain) < estimate(narrowed, plan) ? plain : plan;
}

// The algorithm stays that of host memory, and so do the cuts where they could change the order of addition.
void adapt_to_device(Problem problem, Plan& plan) {
  const Shape& shape = problem.shape;
  problem.staged = keeps_rank_order(plan.algorithm) || !reduces(shape.collective) || !is_float(shape.type);
  if (Plan larger = plan; problem.staged && cut(problem, larger)) plan = larger;
  plan.streaming = false;
  plan.window_bytes = std::max(kDeviceWindowBytes, kDeviceWindowBlocks * plan.block_bytes);
}

}  // namespace
}  // namespace algorithms

Plan plan_call(const Cluster& cluster, const Shape& shape, bool rank_order, const ServerSet& lost) {
  algorithms::Problem problem(cluster, shape);
  if (reduces(shape.collective) && (cluster.deterministic || algorithms::average_needs_one_pass(shape))) {
    rank_order = true;
  }
  Coding coding = algorithms::coding_allowed(problem);
  if (!cluster.servers.empty()) {
    algorithms::Problem as_sent(cluster, shape, coding == Coding::kNarrowed);
    if (std::optional<Plan> served = algorithms::plan_with_servers(as_sent, rank_order, lost)) return *served;
  }
  if (coding == Coding::kNarrowed) return algorithms::choose_narrowed(problem, rank_order);
  Plan plan = algorithms::choose(problem, rank_order || coding == Coding::kPacked);
  plan.coding = coding;
  if (shape.on_device) algorithms::adapt_to_device(problem, plan);
  return plan;
}

Plan plan_pair(const Shape& shape) {
  Plan plan;
  plan.stride = shape.count * size_of(shape.type);
  if (!shape.on_device) return plan;
  // A call's device memory has been checked, so the count of blocks fits.
  plan.blocks =
      static_cast<uint32_t>(std::max<uint64_t>(algorithms::divide_up(plan.stride, algorithms::kMostDeviceMessage), 1));
  plan.block_bytes = plan.stride = std::min(plan.stride, algorithms::kMostDeviceMessage);
  plan.window_bytes = algorithms::kDeviceWindowBytes;
  return plan;
}

std::string describe_servers(const Cluster& cluster) {
  Shape large;
  large.collective = Collective::kAllReduce;
  large.type = DataType::kInt32;
  large.count = uint64_t{1} << 28;
  Plan plan = plan_call(cluster, large);
  if (plan.servers.any()) {
    return text("reduction servers: {} own {:.0f}% of each large all-reduce of {} ranks", plan.servers.count(),
                100 * plan.served, cluster.size());
  }
  return text(
      "reduction servers: these {} ranks do not use them. They save bytes only on hosts of their own, for a "
      "group on three hosts or more, and under SENNIT_DETERMINISTIC only for one rank on each",
      cluster.size());
}

std::string describe(const Plan& plan) {
  constexpr std::array<std::string_view, 12> kNames = {
      "local",     "one-shot",           "direct",        "split",  "exchange", "radix", "ring", "tree",
      "two-level", "two-level exchange", "dissemination", "servers"};
  std::string line(kNames.at(static_cast<size_t>(plan.algorithm)));
  if (plan.radix > 0 && plan.algorithm != Algorithm::kOneShot) line += text(":{}", plan.radix);
  if (plan.servers.any()) line += text(":{} with {:.0f}% of the data", plan.servers.count(), 100 * plan.served);
  if (plan.empty) return line + ", no data";
  if (plan.owners > 1) line += text(" over {} owners", plan.owners);
  if (plan.coding != Coding::kPlain)
    line += plan.coding == Coding::kNarrowed ? ", as bfloat16" : ", as bfloat16 where exact";
  return line + text(", {} block{} of {} bytes", plan.blocks, plan.blocks == 1 ? "" : "s", plan.stride);
}

}  // namespace sennit
