// A group's operations. group_start.cc forms groups, and group_failure.cc ends them.
#include "collectives/group.h"

namespace sennit {

Group::Group(std::shared_ptr<Engine> engine) : engine_(std::move(engine)), roster_(*engine_) {
  net::Endpoint::Lock lock = endpoint().lock();
  roster_.set_mailbox(endpoint().open(*this));
}

Group::~Group() {
  if (endpoint().inherited()) return;
  net::Endpoint::Lock lock = endpoint().lock();
  if (any_open()) {
    fail_everywhere({Fault::kPeerLost, text("rank {} left the group with operations still open", rank())}, rank());
  }
  endpoint().close(roster_.mailbox());
  while (Operation* operation = operations_.first()) discard(*operation);
  while (Held* held = helds_.first()) delete held;
  endpoint().flush();
}

void Group::set_timeout(std::optional<Duration> timeout) {
  net::Endpoint::Lock lock = endpoint().lock();
  watchdog_.set_timeout(timeout);
}

void Group::require_health() const {
  if (failure_) throw Error(*failure_);
}

Operation& Group::new_operation(const Call& call, bool rank_order) {
  Operation& operation = *idle_operations_.take();
  try {
    operation.prepare(call, cluster_, rank(), generation_, rank_order);
  } catch (...) {
    idle_operations_.give_back(&operation);
    throw;
  }
  operation.group = this;
  operations_.push_back(operation);
  return operation;
}

void Group::discard(Operation& operation) {
  List<Operation, ByOwner>::remove(operation);
  idle_operations_.give_back(&operation);
}

Operation& Group::launch(const Call& call) {
  require_health();
  Operation& operation = new_operation(call);
  operation.sequence =
      operation.independent ? next_of_pair_[{call.shape.collective, call.shape.root, call.tag}]++ : next_sequence_++;
  scheduler_.submit(operation);
  return operation;
}

Operation* Group::post(const Call& call) {
  net::Endpoint::Lock lock = endpoint().lock();
  Operation& operation = launch(call);
  endpoint().flush();
  return &operation;
}

void Group::run(const Call& call) {
  net::Endpoint::Lock lock = endpoint().lock();
  Operation& operation = launch(call);
  endpoint().wait(lock, operation.done);
  collect(operation);
}

bool Group::test(Operation* operation) {
  if (!operation->has_ended()) endpoint().poll();
  if (!operation->has_ended()) return false;
  net::Endpoint::Lock lock = endpoint().lock();
  collect(*operation);
  return true;
}

void Group::wait(Operation* operation) {
  net::Endpoint::Lock lock = endpoint().lock();
  endpoint().wait(lock, operation->done);
  collect(*operation);
}

void Group::collect(Operation& operation) {
  bool failed = operation.failed;
  discard(operation);
  if (failed) require_health();
}

std::pair<Held*, Operation*> Group::hold(const Call& call, uint64_t block_count) {
  net::Endpoint::Lock lock = endpoint().lock();
  require_health();
  auto made = std::make_unique<Held>(*this, call, block_count, rank(), size());
  Operation& whole = new_operation({});
  Held& held = *made.release();
  helds_.push_back(held);
  held.first_sequence = next_sequence_;
  next_sequence_ += static_cast<uint32_t>(2 * held.blocks());
  whole.children = held.blocks();
  try {
    for (uint64_t block = 0; block < held.blocks() && !failure_; ++block) {
      Operation& reduction = new_operation(held.reduction(block));
      reduction.sequence = held.first_sequence + static_cast<uint32_t>(2 * block);
      reduction.signature = held.signature();
      reduction.parent = &whole;
      reduction.mention = &held.state(block).reduction;
      *reduction.mention = &reduction;
      scheduler_.submit(reduction);
    }
  } catch (...) {
    fail_everywhere({Fault::kSystem, text("rank {}: {}", rank(), current_error().what())}, rank());
  }
  endpoint().flush();
  return {&held, &whole};
}

Operation* Group::release(Held* held, uint64_t block, int priority) {
  net::Endpoint::Lock lock = endpoint().lock();
  require_health();
  Call call = held->gathering(block, priority);
  Held::State& state = held->state(block);
  if (state.released) fail(Fault::kInvalidArgument, "block {} has been released already", block);
  // In rank order an all-gather is direct, and needs no scratch memory to wait for.
  Operation& gathering = new_operation(call, true);
  gathering.sequence = held->first_sequence + static_cast<uint32_t>(2 * block + 1);
  gathering.signature = held->signature();
  gathering.independent = true;
  state.released = true;
  if (state.reduction != nullptr) {
    state.reduction->mention = nullptr;
    state.reduction->follower = &gathering;
  } else {
    scheduler_.submit(gathering);
  }
  if (--held->unreleased == 0) delete held;
  endpoint().flush();
  return &gathering;
}

void Group::on_finished(Operation& operation) {
  operation.end(false);
  Operation* parent = operation.parent;
  if (parent == nullptr) return;
  Operation* follower = operation.follower;
  if (operation.mention != nullptr) *operation.mention = nullptr;
  discard(operation);
  if (--parent->children == 0) parent->end(false);
  if (follower != nullptr) scheduler_.submit(*follower);
}

}  // namespace sennit
