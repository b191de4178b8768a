#include "collectives/device/stage.h"

#include <algorithm>

namespace sennit::device {

// Null for scratch memory.
const Memory* Stage::memory_of(const Place& place) const {
  if (place.space == Space::kScratch) return nullptr;
  return place.space == Space::kInput ? &task_->device->input : &task_->device->output;
}

bool Stage::on_host(const Place& place) const { return place.space != Space::kScratch && memory_of(place)->on_host; }

net::Pinned* Stage::pin_of(const Place& place) const {
  return place.space == Space::kScratch ? lease_->arena->scratch_pin() : memory_of(place)->pinned.get();
}

bool Stage::prepare(Gpu& gpu, Roster& roster, const Task& task, Gpu::Claim claim) {
  gpu_ = &gpu;
  roster_ = &roster;
  task_ = &task;
  auto in_place = [this](const Step& step) {
    const Memory* memory = memory_of(step.place);
    bool pinned = memory != nullptr ? memory->pinned != nullptr : gpu_->pins_scratch();
    return on_host(step.place) || (pinned && roster_->takes_gpu_memory(step.peer));
  };
  uint64_t staging_bytes = plan_routes(block_.schedule, in_place, routes_);
  filled_by_.assign(routes_.size(), 0);
  added_ = completed_ = 0;
  type_ = task.type;
  op_ = task.op;
  factor_ = task.factor;
  priority = task.priority;

  uint64_t units = Arena::units_for(block_.schedule.scratch_bytes, staging_bytes);
  if (units > 0) lease_ = gpu.lease(units, claim);
  return units == 0 || lease_;
}

void Stage::add(Work::Kind kind, std::byte* target, const std::byte* source, uint64_t bytes) {
  queued_.list.push_back({kind, target, bytes, queued_.sources.size()});
  queued_.sources.push_back(source);
  ++added_;
}

void Stage::queue(const Step& step) {
  std::span sources = std::span(block_.schedule.sources).subspan(step.first_source, step.sources);
  std::byte* target = block_.address_of(step.place);
  const std::byte* first = block_.address_of(sources.front());
  if (step.action == Action::kReduce) {
    add(Work::Kind::kReduce, target, first, step.bytes);
    for (const Place& source : sources.subspan(1)) queued_.sources.push_back(block_.address_of(source));
    queued_.list.back().sources = sources.size();
    queued_.list.back().divisor = step.divisor;
  } else if (step.action == Action::kScale) {
    add(Work::Kind::kScale, target, first, step.bytes);
  } else if (first != target) {
    bool both_on_host = on_host(step.place) && on_host(sources.front());
    add(both_on_host ? Work::Kind::kCopyOnHost : Work::Kind::kCopy, target, first, step.bytes);
  }
}

bool Stage::clear(uint32_t index) {
  const Step& step = block_.schedule.steps[index];
  const Route& route = routes_[index];
  // A peer may conclude from a message that the steps before it are done, so even an empty one waits for them.
  uint64_t needed = step.waits_for > (route.kind == Route::Kind::kForwarded ? 1 : 0) ? added_ : 0;
  if (route.kind == Route::Kind::kStaged) {
    if (step.action == Action::kReceive) return true;
    if (filled_by_[route.owner] == 0) {
      add(Work::Kind::kDownload, slot_of(index), block_.address_of(step.place), step.bytes);
      filled_by_[route.owner] = added_;
    }
    needed = std::max(needed, filled_by_[route.owner]);
  }
  if (needed > completed_) waiters_.push_back({index, needed});
  return needed <= completed_;
}

std::optional<uint32_t> Stage::next_cleared() {
  auto found = std::ranges::find_if(waiters_, [&](const Waiter& waiter) { return waiter.actions <= completed_; });
  if (found == waiters_.end()) return std::nullopt;
  uint32_t step = found->step;
  waiters_.erase(found);
  return step;
}

std::byte* Stage::aim(uint32_t index, net::Transfer& transfer) const {
  const Step& step = block_.schedule.steps[index];
  transfer.direct = step.bytes > 0 && roster_->takes_gpu_memory(step.peer);
  transfer.memory = nullptr;
  if (step.bytes == 0) return nullptr;
  bool in_place = routes_[index].kind == Route::Kind::kInPlace;
  transfer.memory = in_place ? pin_of(step.place) : lease_->arena->staging_pin();
  return in_place ? block_.address_of(step.place) : slot_of(index);
}

bool Stage::land(uint32_t index) {
  const Step& step = block_.schedule.steps[index];
  if (step.bytes == 0 || on_host(step.place)) return true;
  std::byte* target = block_.address_of(step.place);
  if (routes_[index].kind == Route::Kind::kStaged) {
    add(Work::Kind::kUpload, target, slot_of(index), step.bytes);
    return true;
  }
  // CollNet's output is read by a kernel that is already running, and NCCL has its own rule for when that needs a
  // flush.
  bool read_by_nccl = !task_->device->start && step.place.space == Space::kOutput;
  if (!gpu_->pins().needs_flush() && !read_by_nccl) return true;
  auto flush = roster_->engine().endpoint().flush_gpu_writes(roster_->link(step.peer), *pin_of(step.place), target);
  if (!flush) return true;
  landings_.push_back({index, std::move(flush)});
  gpu_->watch(*this);
  return false;
}

std::optional<uint32_t> Stage::next_flushed() {
  auto found = std::ranges::find_if(landings_, [](const Landing& landing) { return landing.flush->done(); });
  if (found == landings_.end()) return std::nullopt;
  uint32_t step = found->step;
  landings_.erase(found);
  if (landings_.empty()) Watcher::unlink();
  return step;
}

bool Stage::look() {
  if (std::ranges::none_of(landings_, [](const Landing& landing) { return landing.flush->done(); })) return false;
  block_.on_stage_moved(nullptr);
  return true;
}

bool Stage::submit() {
  if (!busy_ && !queued_.list.empty()) {
    std::swap(queued_, submitted_);
    queued_.clear();
    busy_ = true;
    age = block_.age();
    gpu_->worker().submit(*this);
  }
  return !busy_;
}

void Stage::issue(cuda::Stream stream) {
  const cuda::Driver& driver = cuda::driver();
  const cuda::Launcher& launcher = gpu_->launcher();
  for (const Work& action : submitted_.list) {
    std::span sources = std::span(submitted_.sources).subspan(action.first_source, action.sources);
    const void* source = sources.front();
    size_t count = action.bytes / size_of(type_);
    switch (action.kind) {
      case Work::Kind::kDownload:
        driver.cuMemcpyDtoHAsync_v2(action.target, cuda::address_of(source), action.bytes, stream);
        break;
      case Work::Kind::kUpload:
        driver.cuMemcpyHtoDAsync_v2(cuda::address_of(action.target), source, action.bytes, stream);
        break;
      case Work::Kind::kCopy:
        driver.cuMemcpyAsync(cuda::address_of(action.target), cuda::address_of(source), action.bytes, stream);
        break;
      case Work::Kind::kCopyOnHost:  // which the driver's own copy would wait for
        launcher.unpack(std::array{cuda::Piece{action.target, 0, action.bytes}}, source, stream);
        break;
      case Work::Kind::kScale: launcher.scale(type_, source, factor_.data(), count, action.target, stream); break;
      case Work::Kind::kReduce:
        launcher.reduce({type_, op_, action.divisor}, sources, count, action.target, nullptr, stream);
        break;
    }
  }
}

void Stage::on_done() {
  busy_ = false;
  completed_ += submitted_.list.size();
  if (task_ == nullptr) return close();
  block_.on_stage_moved(failure ? &*failure : nullptr);
}

void Stage::close() {
  task_ = nullptr;
  queued_.clear();
  waiters_.clear();
  landings_.clear();
  Watcher::unlink();
  if (busy_ && gpu_->worker().withdraw(*this)) busy_ = false;
  if (busy_ || !lease_) return;
  gpu_->give_back(*lease_);
  lease_.reset();
}

}  // namespace sennit::device
