#include "base/condition.h"

#include <gtest/gtest.h>

#include <thread>

namespace sennit {
namespace {

using namespace std::chrono_literals;

TEST(Condition, AWaiterWithoutADeadlineGivesUpTheLock) {
  std::mutex mutex;
  Condition changed;
  bool done = false;
  std::unique_lock lock(mutex);
  std::jthread other([&] {
    std::lock_guard held(mutex);
    done = true;
    changed.notify_one();
  });
  EXPECT_TRUE(changed.wait_until(lock, Time::max(), [&] { return done; }));
  lock.unlock();
}

TEST(Condition, AWaitLastsUntilItsDeadline) {
  std::mutex mutex;
  Condition changed;
  std::unique_lock lock(mutex);
  Time deadline = Clock::now() + 20ms;
  EXPECT_FALSE(changed.wait_until(lock, deadline, [] { return false; }));
  EXPECT_GE(Clock::now(), deadline);
}

TEST(Condition, APastDeadlineStillLooksOnce) {
  std::mutex mutex;
  Condition changed;
  std::unique_lock lock(mutex);
  EXPECT_TRUE(changed.wait_for(lock, -1s, [] { return true; }));
  EXPECT_FALSE(changed.wait_for(lock, -1s, [] { return false; }));
}

}  // namespace
}  // namespace sennit
