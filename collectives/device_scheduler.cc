#include "collectives/device_scheduler.h"

#include <limits>
#include <tuple>

namespace sennit {
namespace {

using Claim = device::Gpu::Claim;

// In place of a block's number, which never gets this far.
constexpr uint32_t kGateName = std::numeric_limits<uint32_t>::max();

bool is_ready(const Operation& operation) { return !operation.device->start || operation.device->start->reached; }

// An order that is the same on all ranks that take part in both.
bool has_earlier_turn(const Operation& a, const Operation& b, int rank) {
  if (!is_point_to_point(a.shape.collective)) return static_cast<int32_t>(a.sequence - b.sequence) < 0;
  auto turn = [rank](const Operation& each) {
    bool sends = each.shape.collective == Collective::kSend;
    return std::tuple(each.sequence, each.tag, sends ? rank : each.shape.root, sends ? each.shape.root : rank);
  };
  return turn(a) < turn(b);
}

}  // namespace

DeviceScheduler::DeviceScheduler(Scheduler& scheduler, device::Gpu& gpu)
    : scheduler_(scheduler), gpu_(gpu), gate_plan_(plan_call(scheduler.cluster_, {})) {}

void DeviceScheduler::admit(Operation& operation) {
  ++open_;
  gpu_.attach(*this);
  (is_ready(operation) ? ready_ : unready_).push_back(operation);
}

void DeviceScheduler::on_gpu_news() {
  for (Operation* next = unready_.first(); next != nullptr;) {
    Operation& operation = *std::exchange(next, unready_.after(*next));
    if (!is_ready(operation)) continue;
    List<Operation, ByUrgency>::remove(operation);
    ready_.push_back(operation);
  }
  fill();
  if (!draining()) return;
  for (Block* next = draining_.first(); next != nullptr;) {
    auto& block = static_cast<StagedBlock&>(*std::exchange(next, draining_.after(*next)));
    if (block.stage.busy()) continue;
    block.unlink();
    blocks_.give_back(&block);
  }
  detach_if_idle();
  if (!draining()) scheduler_.listener_.on_drained();
}

void DeviceScheduler::fill() {
  // A block can end while it is being started. The loop that is already running sees to what follows.
  if (std::exchange(filling_, true)) return;
  while (start_next()) {
  }
  filling_ = false;
}

bool DeviceScheduler::start_next() {
  if (Operation* operation = ready_.pop_front()) {
    open_gate(*operation);
    return true;
  }
  uint64_t load = 0;
  for (Operation* operation = running_.first(); operation != nullptr; operation = running_.after(*operation)) {
    load += operation->load();
    if (!operation->has_more()) continue;
    Claim claim = operation->blocks_in_flight == 0 ? Claim::kFirst : Claim::kFurther;
    if (operation->fits_window(load) && try_to_start(*operation, claim)) return true;
    break;
  }
  return std::ranges::any_of(by_turn_, [&](const List<Operation, ByTurn>& operations) {
    Operation* earliest = operations.first();
    return earliest != nullptr && earliest->blocks_in_flight == 0 && try_to_start(*earliest, Claim::kEssential);
  });
}

void DeviceScheduler::open_gate(Operation& operation) {
  const std::shared_ptr<const device::Start>& start = operation.device->start;
  if (!start) return let_through(operation);
  if (start->failure) return scheduler_.on_block_failed(operation, {{*start->failure, {}}});
  operation.at_gate = true;
  try_to_start(operation, Claim::kEssential);
}

void DeviceScheduler::let_through(Operation& operation) {
  operation.at_gate = false;
  running_.insert_sorted(operation, [](const Operation& a, const Operation& b) {
    return device::place_in_line(a.priority, a.ticket) < device::place_in_line(b.priority, b.ticket);
  });
  int rank = scheduler_.roster_.rank();
  by_turn_[is_point_to_point(operation.shape.collective) ? 1 : 0].insert_sorted(
      operation, [rank](const Operation& a, const Operation& b) { return has_earlier_turn(a, b, rank); });
}

// The sender's half has the key of a send on host memory, so a receive from any rank finds it, and a mismatch shows.
void DeviceScheduler::build_gate(const Operation& operation, Schedule& into) const {
  if (!is_point_to_point(operation.shape.collective)) {
    return build_schedule(scheduler_.cluster_, {}, gate_plan_, scheduler_.roster_.rank(), 0, into);
  }
  bool sends = operation.shape.collective == Collective::kSend;
  into.steps.assign(2, {});
  into.steps[0].action = sends ? Action::kSend : Action::kReceive;
  into.steps[0].tag = kPointToPointTag;
  into.steps[1].action = sends ? Action::kReceive : Action::kSend;
  into.steps[1].tag = kReadyToReceiveTag;
  into.steps[0].peer = into.steps[1].peer = operation.shape.root;
  into.scratch_bytes = 0;
}

// False if there is no memory for the operation's next block. A failure counts as a start.
bool DeviceScheduler::try_to_start(Operation& operation, Claim claim) {
  Roster& roster = scheduler_.roster_;
  try {
    std::unique_ptr<StagedBlock> block(blocks_.take());
    if (operation.at_gate) {
      build_gate(operation, block->schedule);
    } else {
      operation.build(scheduler_.cluster_, roster.rank(), operation.next_block, block->schedule);
    }
    if (!block->stage.prepare(gpu_, roster, operation, claim)) {
      blocks_.give_back(block.release());
      return false;
    }
    StagedBlock& started = *block.release();
    operation.blocks.push_back(started);
    ++operation.blocks_in_flight;
    uint32_t index = operation.at_gate ? kGateName : operation.next_block++;
    // The name of a send or receive is its tag, so its gate and its blocks take a sequence number each.
    bool pairs = is_point_to_point(operation.shape.collective);
    started.start(roster, operation, pairs ? operation.tag : index, started.stage, pairs ? index + 1 : 0);
  } catch (...) {
    scheduler_.on_block_failed(operation, {{current_error(), {}}});
  }
  return true;
}

void DeviceScheduler::retire(Operation& operation, StagedBlock& block) {
  block.unlink();
  --operation.blocks_in_flight;
  block.stage.close();
  block.stage.busy() ? draining_.push_back(block) : blocks_.give_back(&block);
}

void DeviceScheduler::on_block_done(Operation& operation, Block& block) {
  retire(operation, static_cast<StagedBlock&>(block));
  if (operation.at_gate) {
    let_through(operation);
  } else if (operation.blocks_in_flight == 0 && !operation.has_more()) {
    forget(operation);
    scheduler_.finish(operation);
  }
  scheduler_.fill();
}

void DeviceScheduler::cancel(Operation& operation) {
  while (Block* block = operation.blocks.first()) {
    block->cancel();
    retire(operation, static_cast<StagedBlock&>(*block));
  }
  forget(operation);
}

void DeviceScheduler::forget(Operation& operation) {
  List<Operation, ByUrgency>::remove(operation);
  List<Operation, ByTurn>::remove(operation);
  --open_;
  detach_if_idle();
}

void DeviceScheduler::detach_if_idle() {
  if (open_ == 0 && !draining()) gpu_.detach(*this);
}

}  // namespace sennit
