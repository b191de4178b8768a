#include "collectives/training/exports.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "collectives/c_api.h"
#include "collectives/training/planner.h"

namespace sennit::training {
namespace {

constexpr double kTicksPerSecond = 1e9;
constexpr std::array kKinds = {"reduce_scatter", "all_gather", "all_reduce", "control"};

double seconds(Time time) { return static_cast<double>(time) / kTicksPerSecond; }

double checked_ticks(double value, std::string_view what, std::string_view owner) {
  constexpr double kLongest = 1e9;
  if (!(value >= 0 && value <= kLongest)) {
    fail(Fault::kInvalidArgument, "the {} of {} is {} s; use a number from 0 to {:g}", what, owner, value, kLongest);
  }
  return value * kTicksPerSecond;
}

Time checked_time(double value, std::string_view what, std::string_view owner) {
  return std::llround(checked_ticks(value, what, owner));
}

std::optional<Cost> cost_from(const sennit_internal_plan_cost* cost, std::string_view name) {
  if (cost == nullptr) return std::nullopt;
  return Cost{checked_time(cost->start, "start cost", name), checked_ticks(cost->per_byte, "cost per byte", name),
              checked_time(cost->latency, "latency", name)};
}

Problem problem_from(const sennit_internal_plan_request& request) {
  Problem problem;
  for (int64_t index = 0; index < request.tensor_count; ++index) {
    const sennit_internal_plan_tensor& tensor = c_api::required(request.tensors, "tensors")[index];
    std::string name = text("tensor {}", index);
    problem.tensors.push_back({tensor.bytes, checked_time(tensor.ready, "ready time", name),
                               checked_time(tensor.forward, "forward time", name), tensor.kind});
  }
  problem.link = {cost_from(request.reduce_scatter, "reduce_scatter"), cost_from(request.all_gather, "all_gather"),
                  cost_from(request.all_reduce, "all_reduce"), request.preemptive};
  problem.link.control = problem.link.whole().start;
  problem.link.host = checked_time(request.host, "host time", "an operation");
  problem.granule = request.granule;
  problem.gap = checked_time(request.gap, "gap", "the step");
  problem.needs_norms = request.needs_norms;
  return problem;
}

Schedule schedule_from(const sennit_internal_plan_result& plan) {
  Schedule schedule;
  for (const sennit_internal_plan_block& block : std::span(plan.blocks, plan.block_count)) {
    schedule.blocks.push_back({static_cast<int>(block.bundle), block.offset, block.bytes});
  }
  for (const sennit_internal_plan_operation& operation : std::span(plan.operations, plan.operation_count)) {
    const auto* kind = std::find(kKinds.begin(), kKinds.end(), std::string_view(operation.kind));
    if (kind == kKinds.end()) fail(Fault::kInvalidArgument, "there is no operation '{}'", operation.kind);
    schedule.operations.push_back({static_cast<Kind>(kind - kKinds.begin()), operation.block, operation.priority});
  }
  return schedule;
}

// A result with the arrays that it points to.
class OwnedResult : public sennit_internal_plan_result {
 public:
  explicit OwnedResult(const Plan& plan) : sennit_internal_plan_result{}, bundle_of_(plan.bundle_of) {
    for (const Score& score : plan.scores) scores_.push_back({name_of(score.scheme), seconds(score.step)});
    for (const Block& block : plan.schedule.blocks) blocks_.push_back({block.bundle, block.offset, block.bytes});
    for (const Operation& operation : plan.schedule.operations) {
      operations_.push_back({kKinds[static_cast<size_t>(operation.kind)], operation.block, operation.priority});
    }
    scheme = name_of(plan.scheme);
    step = seconds(plan.step);
    bundle_of = bundle_of_.data();
    scores = scores_.data();
    score_count = std::ssize(scores_);
    blocks = blocks_.data();
    block_count = std::ssize(blocks_);
    operations = operations_.data();
    operation_count = std::ssize(operations_);
  }

 private:
  std::vector<int32_t> bundle_of_;
  std::vector<sennit_internal_plan_score> scores_;
  std::vector<sennit_internal_plan_block> blocks_;
  std::vector<sennit_internal_plan_operation> operations_;
};

}  // namespace
}  // namespace sennit::training

sennit_status sennit_internal_plan(const sennit_internal_plan_request* request, sennit_internal_plan_result** result) {
  using namespace sennit::training;
  using sennit::c_api::required;
  return sennit::c_api::guarded([&] {
    required(result, "result");
    std::optional<Scheme> scheme = scheme_named(required(required(request, "request")->scheme, "scheme"));
    Problem problem = problem_from(*request);
    problem.thorough = !scheme;
    *result = new OwnedResult(plan(problem, scheme));
  });
}

sennit_status sennit_internal_plan_step(const sennit_internal_plan_request* request,
                                        const sennit_internal_plan_result* earlier, double* step) {
  using namespace sennit::training;
  using sennit::c_api::required;
  return sennit::c_api::guarded([&] {
    const Problem problem = problem_from(*required(request, "request"));
    const int32_t* bundle_of = required(earlier, "earlier")->bundle_of;
    const std::vector<int> assignment(bundle_of, bundle_of + problem.tensors.size());
    *required(step, "step") = seconds(step_under(problem, assignment, schedule_from(*earlier)));
  });
}

void sennit_internal_plan_free(sennit_internal_plan_result* result) {
  delete static_cast<sennit::training::OwnedResult*>(result);
}
