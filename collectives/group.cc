// A group's operations. group_start.cc forms groups, group_servers.cc finds their servers, and group_failure.cc ends
// them.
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
  await_drain(lock);
  pool_.leave();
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
  operation.device.reset();
  List<Operation, ByOwner>::remove(operation);
  idle_operations_.give_back(&operation);
}

uint32_t Group::take_pair_sequence(const Operation& operation) {
  uint32_t& next = next_of_pair_[{operation.shape.collective, operation.shape.root, operation.tag}];
  return std::exchange(next, next + operation.sequences());
}

Operation& Group::launch(const Call& call, bool rank_order) {
  require_health();
  Operation& operation = new_operation(call, rank_order);
  if (!operation.independent) operation.fenced = std::exchange(fence_next_, false);
  operation.sequence = operation.independent ? take_pair_sequence(operation) : next_sequence_++;
  scheduler_.submit(operation);
  return operation;
}

Operation* Group::post(const Call& call, bool rank_order) {
  net::Endpoint::Lock lock = endpoint().lock();
  Operation& operation = launch(call, rank_order);
  endpoint().flush();
  return &operation;
}

Operation* Group::post_from_any(Call call) {
  net::Endpoint::Lock lock = endpoint().lock();
  require_health();
  if (size() == 1) fail(Fault::kInvalidArgument, "a receive from any rank needs a group with another rank");
  call.shape.root = rank();
  Operation& receive = new_operation(call);
  lookout_.add(receive);
  endpoint().flush();
  return &receive;
}

uint32_t Group::next_receive(int peer, uint32_t tag) const {
  auto found = next_of_pair_.find({Collective::kReceive, peer, tag});
  return found != next_of_pair_.end() ? found->second : 0;
}

void Group::on_sender_found(Operation& receive, int peer) {
  receive.shape.root = peer;
  receive.only_block_built = false;
  receive.sequence = take_pair_sequence(receive);
  scheduler_.submit(receive);
}

void Group::fence() {
  net::Endpoint::Lock lock = endpoint().lock();
  fence_next_ = true;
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

void Group::detach(Operation* operation, Observer observer, std::optional<Duration> timeout) {
  net::Endpoint::Lock lock = endpoint().lock();
  operation->observer = observer;
  operation->timeout = timeout;
  if (operation->done) tell_observer(*operation);
}

void Group::wait_until(const bool& done, Time deadline) {
  net::Endpoint::Lock lock = endpoint().lock();
  endpoint().wait(lock, done, deadline);
}

// A failed operation may still be on the stack of whoever noticed, so it stays until the group goes.
void Group::tell_observer(Operation& operation) {
  auto [on_end, context] = operation.observer;
  int peer = operation.shape.root;
  if (operation.failed && failure_) return on_end(context, static_cast<int>(failure_->fault()), failure_->what(), peer);
  on_end(context, 0, nullptr, peer);
  discard(operation);
}

void Group::succeed(Operation& operation) {
  operation.end(false);
  if (operation.observer.on_end != nullptr) tell_observer(operation);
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
  Call nothing;
  nothing.shape.on_device = call.shape.on_device;
  Operation& whole = new_operation(nothing);
  Held& held = *made.release();
  helds_.push_back(held);
  held.first_sequence = next_sequence_;
  next_sequence_ += static_cast<uint32_t>(2 * held.blocks());
  whole.children = held.blocks();
  try {
    for (uint64_t block = 0; block < held.blocks() && !failure_; ++block) {
      Operation& reduction = new_operation(held.reduction(block), true);
      reduction.fenced = std::exchange(fence_next_, false);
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

Operation* Group::release(Held* held, uint64_t block, const Call& call) {
  net::Endpoint::Lock lock = endpoint().lock();
  require_health();
  if (call.shape.on_device != held->on_device()) {
    fail(Fault::kInvalidArgument,
         "a block is released on a stream if its all-reduce was started on one, and only then");
  }
  Held::State& state = held->state(block);
  if (state.released) fail(Fault::kInvalidArgument, "block {} has been released already", block);
  // In rank order an all-gather is direct, and needs no scratch memory to wait for.
  Operation& gathering = new_operation(call, true);
  gathering.sequence = held->first_sequence + static_cast<uint32_t>(2 * block + 1);
  gathering.signature = held->signature();
  gathering.fenced = std::exchange(fence_next_, false);
  gathering.independent = !gathering.fenced;
  state.released = true;
  if (state.reduction != nullptr) state.reduction->mention = nullptr;
  if (state.reduction != nullptr && gathering.independent) {
    state.reduction->follower = &gathering;
  } else {
    scheduler_.submit(gathering);
  }
  if (--held->unreleased == 0) delete held;
  endpoint().flush();
  return &gathering;
}

void Group::on_finished(Operation& operation) {
  Operation* parent = operation.parent;
  if (parent == nullptr) return succeed(operation);
  Operation* follower = operation.follower;
  if (operation.mention != nullptr) *operation.mention = nullptr;
  discard(operation);
  if (--parent->children == 0) succeed(*parent);
  if (follower != nullptr) scheduler_.submit(*follower);
}

}  // namespace sennit
