#include "collectives/scheduler.h"

#include "collectives/device_scheduler.h"

namespace sennit {
namespace {

// Past the first figure only operations with nothing in flight get a block, and past the second only the oldest.
constexpr uint64_t kScratchTarget = uint64_t{16} << 20;
constexpr uint64_t kScratchLimit = uint64_t{24} << 20;

}  // namespace

Scheduler::Scheduler(Roster& roster, const Cluster& cluster, servers::Pool& pool, Listener& listener)
    : roster_(roster), cluster_(cluster), pool_(pool), listener_(listener) {}

Scheduler::~Scheduler() = default;

void Scheduler::use(device::Gpu& gpu) { device_ = std::make_unique<DeviceScheduler>(*this, gpu); }
device::Gpu* Scheduler::gpu() const { return device_ ? &device_->gpu() : nullptr; }
bool Scheduler::draining() const { return device_ && device_->draining(); }

void Scheduler::submit(Operation& operation) {
  operation.scheduler = this;
  operation.ticket = roster_.engine().next_ticket();
  if (operation.independent) {
    independent_.push_back(operation);
    operation.shape.on_device ? device_->admit(operation) : hungry_.push_back(operation);
  } else if (!fenced_off_.empty() || must_wait(operation)) {
    fenced_off_.push_back(operation);
  } else {
    admit(operation);
  }
  fill();
}

// Which servers a call may use is known only when those far enough before it have ended.
bool Scheduler::must_wait(const Operation& operation) const {
  if (in_order_.empty()) return false;
  return operation.fenced || (operation.wants_servers &&
                              operation.sequence - in_order_.first()->sequence >= servers::Pool::kCallsUntilLeftOut);
}

void Scheduler::admit(Operation& operation) {
  in_order_.push_back(operation);
  if (operation.shape.on_device) return device_->admit(operation);
  by_urgency_.insert_sorted(operation, [](const Operation& a, const Operation& b) { return a.priority > b.priority; });
}

void Scheduler::open_fence() {
  while (!fenced_off_.empty() && !must_wait(*fenced_off_.first())) admit(*fenced_off_.pop_front());
}

Operation* Scheduler::next_to_start() {
  while (Operation* operation = hungry_.first()) {
    if (operation->has_more() && operation->fits_window(operation->load())) return operation;
    hungry_.pop_front();
  }
  uint64_t load = 0;
  for (Operation* operation = by_urgency_.first(); operation != nullptr; operation = by_urgency_.after(*operation)) {
    load += operation->load();
    if (!operation->has_more()) continue;
    uint64_t allowed = operation->blocks_in_flight == 0 ? kScratchLimit : kScratchTarget;
    bool fits = operation->fits_window(load) && roster_.engine().scratch_bytes() < allowed;
    if (fits && (!operation->throttled || throttle_.admits(load, operation->cost_of_block()))) return operation;
    break;
  }
  if (by_urgency_.empty()) return nullptr;
  Operation* oldest = in_order_.first();
  while (oldest->shape.on_device) oldest = in_order_.after(*oldest);
  return oldest->blocks_in_flight == 0 ? oldest : nullptr;
}

void Scheduler::fill() {
  // A block can end while it is being started. The loop that is already running sees to what follows.
  if (std::exchange(filling_, true)) return;
  while (Operation* operation = next_to_start()) {
    try {
      start_block(*operation);
    } catch (...) {
      listener_.on_failed(*operation, {{current_error(), {}}});
    }
  }
  filling_ = false;
  if (device_) device_->fill();
}

void Scheduler::start_block(Operation& operation) {
  uint32_t index = operation.next_block++;
  if (operation.wants_servers && index == 0) operation.leave_out(pool_.left_out_of(operation.sequence), cluster_);
  bool only = operation.plan.blocks == 1;
  Block& block = only ? operation.only_block : *blocks_.take();
  operation.blocks.push_back(block);
  ++operation.blocks_in_flight;
  if (operation.throttled) block.started = Clock::now();
  if (!only || !operation.only_block_built) operation.build(cluster_, roster_.rank(), index, block.schedule);
  operation.only_block_built = only && !block.schedule.has_sequel;
  block.start(roster_, operation, is_point_to_point(operation.shape.collective) ? operation.tag : index);
}

void Scheduler::retire(Operation& operation, Block& block) {
  block.unlink();
  --operation.blocks_in_flight;
  if (&block != &operation.only_block) blocks_.give_back(&block);
}

void Scheduler::finish(Operation& operation) {
  List<Operation, ByAge>::remove(operation);
  List<Operation, ByUrgency>::remove(operation);
  open_fence();
  listener_.on_finished(operation);
}

void Scheduler::on_block_done(Operation& operation, Block& block) {
  if (operation.shape.on_device) return device_->on_block_done(operation, block);
  if (operation.throttled) throttle_.on_block_done(operation.cost_of_block(), Clock::now() - block.started);
  retire(operation, block);
  if (operation.blocks_in_flight == 0 && !operation.has_more()) {
    finish(operation);
  } else if (operation.independent && !operation.ListNode<ByUrgency>::linked()) {
    hungry_.push_back(operation);
  }
  fill();
}

void Scheduler::on_verdict(Operation& operation, uint32_t block, const ServerSet& lost, Schedule& into) {
  if (lost.any()) pool_.note_verdict(lost, operation.sequence);
  build_sequel(cluster_, operation.shape, operation.plan, roster_.rank(), block, lost, into);
}

// A block that goes on may end, and others start, so the search begins anew each time.
void Scheduler::abandon(int server) {
  auto abandon_one = [&] {
    for (Operation* operation = in_order_.first(); operation != nullptr; operation = in_order_.after(*operation)) {
      for (Block* block = operation->blocks.first(); block != nullptr; block = operation->blocks.after(*block)) {
        if (block->abandon(server)) return true;
      }
    }
    return false;
  };
  while (abandon_one()) {
  }
}

void Scheduler::stop() {
  for (List<Operation, ByAge>* operations : {&in_order_, &independent_, &fenced_off_}) {
    while (Operation* operation = operations->pop_front()) {
      if (operation->shape.on_device && operations != &fenced_off_) device_->cancel(*operation);
      List<Operation, ByUrgency>::remove(*operation);
      while (Block* block = operation->blocks.first()) {
        block->cancel();
        retire(*operation, *block);
      }
    }
  }
}

}  // namespace sennit
