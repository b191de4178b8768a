#include "collectives/device/gpu.h"

#include <algorithm>

#include "base/log.h"
#include "collectives/device/marks.h"
#include "net/progress/doorbell.h"

namespace sennit::device {
namespace {

constexpr uint64_t kMainUnits = uint64_t{24} << 20;
// Past this only operations with nothing in flight get a block, so that an urgent one finds room.
constexpr uint64_t kTargetUnits = uint64_t{16} << 20;
// More than the planner's largest block needs.
constexpr uint64_t kSpareUnits = uint64_t{8} << 20;

// Time in which this process stood still is no stall.
constexpr Duration kLongestTick = std::chrono::milliseconds(200);

}  // namespace

Gpu::Gpu(net::Endpoint& endpoint, cuda::Context context)
    : endpoint_(endpoint),
      context_(context),
      ordinal_(ordinal_of(context)),
      launcher_(context, static_cast<unsigned>(endpoint.settings().gpu_blocks)),
      pins_(endpoint, ordinal_),
      main_(make_arena(kMainUnits)) {
  spares_.push_back(make_spare(kSpareUnits));
  if (endpoint.settings().gpu_wait == GpuWait::kStream) {
    cuda::ContextScope scope(context);
    marks::prepare();
  }
  worker_ = std::make_unique<Worker>(context, [this] { announce(); });
  log(LogLevel::kInfo, "GPU {} reduces with up to {} thread blocks; its buffers travel {}", ordinal_,
      endpoint.settings().gpu_blocks,
      pins_scratch() ? "by GPUDirect between hosts that both have it" : "through pinned memory");
  net::Endpoint::Lock lock = endpoint.lock();
  doorbell_ = endpoint.doorbell([this] { return look(); });
  mailbox_ = endpoint.open(*this);
}

Gpu::~Gpu() {
  net::Endpoint::Lock lock = endpoint_.lock();
  endpoint_.close(mailbox_);
  // The doorbell is answered until the worker, which rings it, has gone.
  std::unique_ptr<Worker> worker = std::move(worker_);
  lock.unlock();
  worker.reset();
  lock.lock();
  doorbell_.reset();
}

std::unique_ptr<Arena> Gpu::make_arena(uint64_t units) {
  cuda::ContextScope scope(context_);
  auto arena = std::make_unique<Arena>(context_, units);
  arena->keep_pins(pins_.pin(arena->scratch()), endpoint_.pin(arena->staging()));
  return arena;
}

std::unique_ptr<Arena> Gpu::make_spare(uint64_t units) {
  std::unique_ptr<Arena> arena = make_arena(std::max(units, kSpareUnits));
  if (pins_scratch() && arena->scratch_pin() == nullptr) {
    fail(Fault::kSystem, "cannot register more memory of GPU {} for RDMA; set NCCL_NET_GDR_LEVEL=LOC", ordinal_);
  }
  return arena;
}

void Gpu::reserve() {
  std::scoped_lock one_at_a_time(reserving_);
  net::Endpoint::Lock lock = endpoint_.lock();
  if (spares_.size() <= reservations_) {
    lock.unlock();
    std::unique_ptr<Arena> spare = make_spare(kSpareUnits);
    lock.lock();
    spares_.push_back(std::move(spare));
  }
  ++reservations_;
}

void Gpu::attach(Client& client) {
  if (!client.linked()) clients_.push_back(client);
  doorbell_->expect(true);
}

void Gpu::detach(Client& client) {
  client.unlink();
  doorbell_->expect(!clients_.empty());
}

void Gpu::watch(Watcher& watcher) {
  if (!watcher.linked()) watchers_.push_back(watcher);
}

std::optional<Arena::Lease> Gpu::lease(uint64_t units, Claim claim) {
  std::optional<Arena::Lease> found;
  if (claim != Claim::kFurther || main_->used() + units <= kTargetUnits) found = main_->lease(units);
  for (size_t i = 0; claim == Claim::kEssential && !found && i < spares_.size(); ++i) found = spares_[i]->lease(units);
  if (found) return found;
  refused_ = true;
  if (claim != Claim::kEssential) return std::nullopt;
  if (std::optional<Error> failure = std::exchange(growth_failure_, std::nullopt)) throw Error(*failure);
  starved_for_ = std::max(starved_for_, units);
  return std::nullopt;
}

void Gpu::give_back(const Arena::Lease& lease) {
  lease.arena->give_back(lease);
  given_back_ = true;
  if (std::exchange(refused_, false)) announce();
}

void Gpu::announce() {
  if (!news_.exchange(true)) doorbell_->ring();
}

template <class Action>
void Gpu::for_each_client(Action action) {
  for (Client* client = clients_.first(); client != nullptr;) {
    action(*std::exchange(client, clients_.after(*client)));
  }
}

bool Gpu::look() {
  bool moved = false;
  // What a watcher sets off can unlink any other.
  for (Watcher* watcher = watchers_.first(); watcher != nullptr;) {
    bool acted = watcher->look();
    moved |= acted;
    watcher = acted ? watchers_.first() : watchers_.after(*watcher);
  }
  if (!news_.load(std::memory_order_relaxed) || !news_.exchange(false) || !worker_) return moved;
  while (Batch* batch = worker_->take_done()) batch->on_done();
  // They take turns at being the first to ask for memory.
  if (Client* first = clients_.pop_front()) clients_.push_back(*first);
  for_each_client([](Client& client) { client.on_gpu_news(); });
  return true;
}

void Gpu::on_tick(Time now) {
  feed_the_starved();
  watch_for_stall(std::min(now - std::exchange(last_tick_, now), kLongestTick));
}

// Blocks that wait for other ranks can hold all the memory while those ranks wait for this one's essential block. That
// takes many groups at once, or operations whose streams become ready in different orders on different ranks.
void Gpu::feed_the_starved() {
  bool stuck = !std::exchange(given_back_, false);
  if (std::exchange(starved_for_, 0) == 0) return;
  for_each_client([](Client& client) { client.on_gpu_news(); });
  if (!stuck || starved_for_ == 0 || growth_.units != 0) return;
  growth_.units = starved_for_;
  growth_.priority = std::numeric_limits<int>::max();
  worker_->submit(growth_);
}

void Gpu::Growth::on_done() {
  units = 0;
  gpu.growth_failure_ = failure;
  if (arena) gpu.spares_.push_back(std::move(arena));
}

void Gpu::watch_for_stall(Duration elapsed) {
  stalled_for_ = worker_->stood_still() && marks::any_taken() ? stalled_for_ + elapsed : Duration();
  // Half, so that this speaks before a timeout that cannot name the cause.
  Duration limit = endpoint_.settings().silence_limit() / 2;
  if (stalled_for_ < limit) return;
  stalled_for_ = {};
  Error error(Fault::kTimedOut,
              text("sennit's work on GPU {} has stood still for {:g} s while streams were held for its results, so "
                   "CUDA may have put it behind them; use SENNIT_GPU_WAIT=host",
                   ordinal_, to_seconds(limit)));
  for_each_client([&](Client& client) { client.on_gpu_stalled(error); });
}

}  // namespace sennit::device
