#include "tests/training/problems.h"

#include <algorithm>
#include <numeric>

#include "collectives/training/simulator.h"

namespace sennit::training {
namespace {

// Each of these names the first fault that it finds, or returns "".

std::string bundle_fault(const Problem& problem, const Fusion& fusion, const Schedule& schedule) {
  std::vector<Bytes> bytes(fusion.size());
  std::vector<std::optional<int>> kinds(fusion.size());
  for (size_t index = 0; index < problem.tensors.size(); ++index) {
    const Tensor& tensor = problem.tensors[index];
    int bundle = fusion.bundle_of.at(index);
    bytes.at(bundle) += tensor.bytes;
    if (kinds[bundle].value_or(tensor.kind) != tensor.kind) return "a bundle mixes kinds";
    kinds[bundle] = tensor.kind;
  }
  std::vector<Bytes> covered(fusion.size());
  for (const Block& block : schedule.blocks) {
    if (block.bytes <= 0 || block.bytes % problem.granule != 0) return "a block is empty or not in granules";
    if (block.offset != covered.at(block.bundle)) return "blocks overlap or leave a hole";
    covered[block.bundle] += block.bytes;
  }
  for (int bundle = 0; bundle < fusion.size(); ++bundle) {
    Bytes padding = covered[bundle] - bytes[bundle];
    if (padding < 0 || padding >= problem.granule) return "blocks do not add up to their bundle";
  }
  return "";
}

std::string operation_fault(const Problem& problem, const Fusion& fusion, const Schedule& schedule) {
  using enum Kind;
  const Timeline timeline = simulate(problem, fusion, schedule);
  std::vector<std::vector<Kind>> kinds(schedule.blocks.size());
  std::vector<Time> free_at(schedule.blocks.size());
  for (size_t index = 0; index < schedule.operations.size(); ++index) {
    const Operation& operation = schedule.operations[index];
    if (operation.kind == kControl) continue;
    const Block& block = schedule.blocks.at(operation.block);
    if (operation.kind == kAllReduce ? !problem.link.all_reduce : !problem.link.splits()) return "the link lacks it";
    if (operation.priority >= 0) return "a priority is not below control's";
    Time start = timeline.ends[index] - latency(problem.link, operation.kind) -
                 duration(problem.link, operation.kind, block.bytes);
    if (start < fusion.bundles[block.bundle].ready) return "a block goes before its gradient";
    if (start < free_at[operation.block]) return "an all-gather goes before its reduce-scatter";
    free_at[operation.block] = timeline.ends[index];
    kinds[operation.block].push_back(operation.kind);
  }
  for (const std::vector<Kind>& done : kinds) {
    if (done != std::vector{kAllReduce} && done != std::vector{kReduceScatter, kAllGather})
      return "a block is not summed";
  }
  return "";
}

bool reduces(const Operation& operation) {
  return operation.kind == Kind::kReduceScatter || operation.kind == Kind::kAllReduce;
}

std::string order_fault(const Problem& problem, const Fusion& fusion, const Schedule& schedule) {
  const std::vector<Operation>& operations = schedule.operations;
  if (std::ranges::count(operations, Kind::kControl, &Operation::kind) != 1) return "not exactly one control";
  const auto control = std::ranges::find(operations, Operation{Kind::kControl, -1, 0});
  if (control == operations.end()) return "control has a block or a priority";
  auto bytes = [&](const Operation& operation) { return schedule.blocks[operation.block].bytes; };
  auto ready = [&](const Operation& operation) {
    return fusion.bundles[schedule.blocks[operation.block].bundle].ready;
  };

  if (problem.link.preemptive) {
    if (control + 1 != operations.end()) return "control is not last";
    std::vector<Operation> reductions;
    std::ranges::copy_if(operations, std::back_inserter(reductions), reduces);
    return std::ranges::is_sorted(reductions, {}, ready) ? "" : "reductions are not in order of readiness";
  }
  if (problem.needs_norms && std::any_of(control, operations.end(), reduces)) return "a reduction follows control";
  if (control == operations.begin()) return "";
  const Operation& previous = *(control - 1);
  if (problem.needs_norms) return reduces(previous) ? "" : "control waits behind an all-gather";
  if (problem.link.host > 0 || (problem.link.scatter() + problem.link.gather() + problem.link.whole()).latency > 0) {
    return "";  // control is placed by a clock that leaves these out
  }
  Time end = simulate(problem, fusion, schedule).ends[control - 1 - operations.begin()];
  return end - duration(problem.link, previous.kind, bytes(previous)) < fusion.backward ? ""
                                                                                        : "control could go sooner";
}

}  // namespace

Problem layers(const std::vector<Bytes>& units, const std::vector<Time>& forward, const std::vector<Time>& backward,
               Time start) {
  Problem problem;
  problem.link.all_reduce = Cost{start * kSecond, kSecond};
  Time ready = std::reduce(backward.begin(), backward.end());
  for (int index = 0; index < std::ssize(units); ++index) {
    problem.tensors.push_back({units[index], ready * kSecond, forward[index] * kSecond, index});
    ready -= backward[index];
  }
  return problem;
}

Fusion unfused(const Problem& problem) {
  std::vector<int> bundle_of(problem.tensors.size());
  std::iota(bundle_of.begin(), bundle_of.end(), 0);
  return {problem, bundle_of};
}

Problem random_problem(std::mt19937_64& random, int most_tensors) {
  auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  auto some = [&](int bits) { return below(8) == 0 ? 0 : below(int64_t{2} << below(bits)); };
  auto cost = [&] { return Cost{some(20), static_cast<double>(some(10)) / 16}; };

  Problem problem{.tensors = std::vector<Tensor>(below(most_tensors + 1)), .link = {}};
  const bool shuffled = below(3) == 0;
  const int64_t kinds = 1 + below(3);
  Time ready = 0;
  for (auto tensor = problem.tensors.rbegin(); tensor != problem.tensors.rend(); ++tensor) {
    ready += some(24);
    *tensor = {some(24), shuffled ? some(27) : ready, some(23), static_cast<int>(below(kinds))};
  }
  if (below(3) != 0) {
    problem.link.reduce_scatter = cost();
    problem.link.all_gather = cost();
  }
  if (!problem.link.splits() || below(3) != 0) problem.link.all_reduce = cost();
  problem.link.preemptive = below(2) == 0;
  problem.link.control = problem.link.whole().start;
  problem.granule = 1 + some(12);
  problem.gap = some(24);
  problem.needs_norms = below(2) == 0;
  return problem;
}

Problem with_delays(Problem problem, std::mt19937_64& random) {
  auto some = [&](int bits) { return static_cast<Time>(random() % (uint64_t{2} << random() % bits)); };
  Link& link = problem.link;
  for (std::optional<Cost>* cost : {&link.reduce_scatter, &link.all_gather, &link.all_reduce}) {
    if (*cost) (*cost)->latency = some(24);
  }
  link.host = some(18);
  return problem;
}

testing::AssertionResult well_formed(const Problem& problem, const Fusion& fusion, const Schedule& schedule) {
  for (auto find_fault : {bundle_fault, operation_fault, order_fault}) {
    if (std::string fault = find_fault(problem, fusion, schedule); !fault.empty()) {
      return testing::AssertionFailure() << fault;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace sennit::training
