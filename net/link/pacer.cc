#include "net/link/pacer.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <climits>

namespace sennit::net {
namespace {

constexpr auto kMemory = std::chrono::seconds(10);
// Among four hosts at 1 Gbit/s, 3 ms doubled an urgent call's time and carried a tenth less.
constexpr auto kQueueDelay = std::chrono::microseconds(500);
constexpr uint64_t kMostWindow = uint64_t{1} << 30;

std::atomic<int> highest_now{INT_MIN};
std::atomic<int> highest_before{INT_MIN};
std::atomic<Time> next_aging{};

}  // namespace

void urgency::note(int priority) {
  int highest = highest_now.load(std::memory_order_relaxed);
  while (priority > highest && !highest_now.compare_exchange_weak(highest, priority)) {
  }
}

bool urgency::outranks(int priority) {
  return std::max(highest_now.load(std::memory_order_relaxed), highest_before.load(std::memory_order_relaxed)) >
         std::max(priority, 0);
}

void urgency::age(Time now) {
  Time due = next_aging;
  if (now >= due && next_aging.compare_exchange_strong(due, now + kMemory)) {
    highest_before = highest_now.exchange(INT_MIN);
  }
}

void urgency::forget_all() { highest_before = highest_now = INT_MIN; }

void Pacer::set_least_window(uint64_t bytes) {
  window_ = found_room() ? std::max(window_, bytes) : bytes;
  least_window_ = bytes;
}

size_t Pacer::frame_limit() const { return std::bit_floor(window_ / 2); }

void Pacer::on_sent(const void* frame, size_t bytes) {
  in_flight_ += bytes;
  if (timed_ != nullptr) return;
  timed_ = frame;
  timed_since_ = Clock::now();
  limited_ = false;
}

void Pacer::adjust(Duration round_trip) {
  timed_ = nullptr;
  on_idle_round_trip(round_trip);
  double headroom = to_seconds(idle_round_trip_ + kQueueDelay) / to_seconds(std::max(round_trip, Duration(1)));
  // Half steps, since one sample is noisy. A window that was not used up has not earned any growth.
  double factor = std::clamp((1 + headroom) / 2, 0.75, limited_ ? 1.5 : 1.0);
  window_ = std::clamp(static_cast<uint64_t>(static_cast<double>(window_) * factor), least_window_, kMostWindow);
}

}  // namespace sennit::net
