#include "net/progress/crew.h"

#include <algorithm>

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"
#include "net/topology/topology.h"

namespace sennit::net {
namespace {

// Below this, handing a chore over costs more than doing it.
constexpr size_t kHeavy = size_t{64} << 10;
constexpr auto kSpinBeforeSleep = std::chrono::microseconds(200);

}  // namespace

Crew::~Crew() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

bool Crew::worth_sharing(std::span<Chore* const> chores) const {
  return threads_ > 1 && std::ranges::count_if(chores, [](Chore* chore) { return chore->weight() >= kHeavy; }) > 1;
}

void Crew::work(std::span<Chore* const> chores) {
  if (!worth_sharing(chores)) {
    for (Chore* chore : chores) chore->work();
    return;
  }
  if (helpers_.empty()) hire();
  batch_ = chores;
  unfinished_ = static_cast<int>(chores.size());
  unclaimed_ = static_cast<int>(chores.size());
  if (asleep_ > 0) {
    std::lock_guard lock(mutex_);
    wake_.notify_all();
  }
  take_chores();
  while (unfinished_ > 0) std::this_thread::yield();
}

void Crew::hire() {
  try {
    while (static_cast<int>(helpers_.size()) + 1 < threads_) {
      helpers_.push_back(start_thread("sennit-crew", [this] { serve(); }));
    }
  } catch (const Error& error) {
    threads_ = static_cast<int>(helpers_.size()) + 1;
    log(LogLevel::kWarn, "only {} threads will move the TCP streams: {}", threads_, error.what());
  }
}

void Crew::take_chores() {
  int left = unclaimed_;
  while (left > 0) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    batch_[left - 1]->work();
    --unfinished_;
    left = unclaimed_;
  }
}

void Crew::serve() {
  bind_thread_near(numa_node_);
  for (;;) {
    take_chores();
    Time limit = Clock::now() + kSpinBeforeSleep;
    while (unclaimed_ == 0 && Clock::now() < limit) std::this_thread::yield();
    if (unclaimed_ > 0) continue;
    std::unique_lock lock(mutex_);
    ++asleep_;
    wake_.wait(lock, [this] { return stopping_ || unclaimed_ > 0; });
    --asleep_;
    if (stopping_) return;
  }
}

}  // namespace sennit::net
