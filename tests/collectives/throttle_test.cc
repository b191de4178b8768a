#include "collectives/throttle.h"

#include <gtest/gtest.h>

#include <deque>

namespace sennit::test {
namespace {

constexpr uint64_t kBlock = 64 << 10;

struct Outcome {
  double use;  // of the link
  uint64_t last_window;
};

// A queue that is served at `rate` bytes a second, with `delay` after it. The plan's own window is 8 MiB.
Outcome send_blocks(Throttle& throttle, double rate, double delay, int blocks) {
  std::deque<std::pair<double, double>> open;  // start and end
  double now = 0;
  double link_free = 0;
  uint64_t window = 0;
  for (int started = 0; started < blocks || !open.empty(); open.pop_front()) {
    for (; started < blocks && open.size() < 128 && throttle.admits(open.size() * kBlock, kBlock); ++started) {
      link_free = std::max(link_free, now) + kBlock / rate;
      open.emplace_back(now, link_free + delay);
      window = open.size() * kBlock;
    }
    now = open.front().second;
    throttle.on_block_done(kBlock, from_seconds(now - open.front().first));
  }
  return {blocks * (kBlock / rate) / now, window};
}

TEST(Throttle, FillsSlowFastAndLongLinksAndQueuesLittleOnASlowOne) {
  for (auto [rate, delay] : {std::pair{12e6, 1e-4}, {12e6, 0.1}, {1.2e8, 0.02}, {1.2e9, 2e-3}, {2.5e10, 2e-4}}) {
    Throttle throttle;
    Outcome outcome = send_blocks(throttle, rate, delay, 20'000);
    EXPECT_GT(outcome.use, 0.95) << rate << " " << delay;
    EXPECT_LE(outcome.last_window, std::max({512.0 * 1024, 0.01 * rate, 2.5 * rate * delay})) << rate << " " << delay;
  }
}

TEST(Throttle, FollowsALinkThatSlowsDownAndRecovers) {
  Throttle throttle;
  EXPECT_EQ(send_blocks(throttle, 1e10, 3e-4, 2000).last_window, 8 << 20);
  EXPECT_EQ(send_blocks(throttle, 1e7, 3e-4, 2000).last_window, 512 << 10);
  EXPECT_GT(send_blocks(throttle, 1e10, 3e-4, 5000).use, 0.95);
}

}  // namespace
}  // namespace sennit::test
