#include "courier.h"

#include <pthread.h>

#include <system_error>
#include <thread>

namespace sennit::pytorch {
namespace {

// For each errand under way, so that slow callbacks add few threads.
constexpr auto kPatience = std::chrono::milliseconds(50);
constexpr auto kClosingLimit = std::chrono::seconds(10);

thread_local bool is_courier = false;

}  // namespace

bool Courier::is_this_thread() { return is_courier; }

void Courier::start() {
  std::lock_guard lock(mutex_);
  if (threads_ == 0) add_thread();
}

void Courier::add_thread() {
  std::thread([this] { serve(); }).detach();
  ++threads_;
}

void Courier::send(std::function<void()> errand, bool for_a_callback) {
  std::lock_guard lock(mutex_);
  if (closed_) return;
  (for_a_callback ? urgent_ : usual_).push_back(std::move(errand));
  errand_came_.notify_one();
}

void Courier::close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  errand_done_.wait_for(lock, kClosingLimit, [&] { return busy_ == 0 && usual_.empty() && urgent_.empty(); });
}

std::function<void()> Courier::next_errand(std::unique_lock<std::mutex>& lock) {
  while (urgent_.empty()) {
    Clock::time_point turn = last_start_ + busy_ * kPatience;
    if (usual_.empty()) {
      errand_came_.wait(lock);
    } else if (Clock::now() < turn) {
      errand_came_.wait_until(lock, turn);
    } else {
      break;
    }
  }
  auto& errands = urgent_.empty() ? usual_ : urgent_;
  std::function<void()> errand = std::move(errands.front());
  errands.pop_front();
  if (!usual_.empty() || !urgent_.empty()) errand_came_.notify_one();
  return errand;
}

void Courier::serve() {
  pthread_setname_np(pthread_self(), "sennit-futures");
  is_courier = true;
  for (std::unique_lock lock(mutex_);;) {
    std::function<void()> errand = next_errand(lock);
    last_start_ = Clock::now();
    try {
      if (++busy_ == threads_) add_thread();
    } catch (const std::system_error&) {
      // Out of threads: the next errand tries again.
    }
    lock.unlock();
    errand();
    errand = nullptr;  // may free tensors, and so wait for the GIL
    lock.lock();
    --busy_;
    errand_done_.notify_all();
  }
}

}  // namespace sennit::pytorch
