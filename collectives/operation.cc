#include "collectives/operation.h"

#include "base/log.h"
#include "collectives/device/access.h"
#include "collectives/device/marks.h"
#include "collectives/scheduler.h"
#include "collectives/signature.h"

namespace sennit {

void Operation::prepare(const Call& call, const Cluster& cluster, int rank, unsigned generation, bool rank_order) {
  if (planned_for_ != generation || rank_order_ != rank_order || !same_call(shape, call.shape)) {
    planned_for_ = 0;
    plan_anew(call.shape, cluster, rank, rank_order);
    planned_for_ = generation;
  }
  bool in_place = check_buffers(call, extents);
  only_block_built &= in_place == shape.in_place;
  shape.in_place = in_place;

  input = static_cast<const std::byte*>(call.input);
  output = static_cast<std::byte*>(call.output);
  factor = call.factor;
  device = call.device;
  priority = call.priority;
  signature = own_signature_;
  tag = call.tag;
  independent = is_point_to_point(shape.collective);
  parent = follower = nullptr;
  mention = nullptr;
  children = progress_seen = 0;
  next_block = blocks_in_flight = 0;
  stalled_for = {};
  timeout.reset();
  observer.on_end = nullptr;
  at_gate = fenced = done = failed = false;
}

void Operation::plan_anew(const Shape& wanted, const Cluster& cluster, int rank, bool rank_order) {
  extents = extents_of(wanted, rank, cluster.size());
  shape = wanted;
  shape.in_place = false;
  rank_order_ = rank_order;
  own_signature_ = signature_of(shape);
  follow(is_point_to_point(shape.collective) ? plan_pair(shape) : plan_call(cluster, shape, rank_order));
  wants_servers = plan.algorithm == Algorithm::kServed;
  left_out_.reset();
  type = shape.type;
  op = shape.op;
  if (rank == 0 && log_enabled(LogLevel::kDebug)) {
    log(LogLevel::kDebug, "{} on {} ranks: {}", describe(own_signature_), cluster.size(), describe(plan));
  }
}

void Operation::follow(const Plan& chosen) {
  plan = chosen;
  streaming = plan.streaming;
  coding = plan.coding;
  throttled = plan.throttled;
  only_block_built = false;
}

void Operation::leave_out(const ServerSet& lost, const Cluster& cluster) {
  if (lost == left_out_) return;
  follow(plan_call(cluster, shape, rank_order_, lost));
  left_out_ = lost;
}

void Operation::build(const Cluster& cluster, int rank, uint32_t block, Schedule& into) const {
  if (!is_point_to_point(shape.collective)) return build_schedule(cluster, shape, plan, rank, block, into);
  bool sends = shape.collective == Collective::kSend;
  Step step;
  step.action = sends ? Action::kSend : Action::kReceive;
  step.place.space = sends ? Space::kInput : Space::kOutput;
  step.place.offset = block * plan.stride;
  step.bytes = std::min(plan.stride, (sends ? extents.input : extents.output) - step.place.offset);
  step.peer = shape.root;
  step.tag = kPointToPointTag;
  into.steps.assign(1, step);
  into.scratch_bytes = 0;
  into.has_sequel = false;
}

bool Operation::awaits_stream() const { return device && device->start && !device->start->reached; }

void Operation::pass_mark() {
  if (mark != 0) device::marks::pass(std::exchange(mark, 0));
}

// Only its two ends know the count of an exchange, so it goes in their messages alone.
net::Signature Operation::signature_for(int peer, bool sending) const {
  if (shape.exchanges.empty()) return signature;
  return {sending ? shape.exchanges[peer].send_count : shape.exchanges[peer].receive_count, signature.shape};
}

void Operation::on_block_done(Block& block) { scheduler->on_block_done(*this, block); }

void Operation::on_block_failed(const Setback& setback) { scheduler->on_block_failed(*this, setback); }

void Operation::on_verdict(uint32_t name, const ServerSet& lost, Schedule& schedule) {
  scheduler->on_verdict(*this, name, lost, schedule);
}

}  // namespace sennit
