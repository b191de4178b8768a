// The throttle on a link that is only a formula: a block takes the link's delay, or as long as all before it need.
#include "collectives/throttle.h"

#include <gtest/gtest.h>

namespace sennit {
namespace {

constexpr uint64_t kBlock = 512 << 10;
constexpr uint32_t kPlannedBlocks = 16;

uint32_t blocks_admitted(const Throttle& throttle) {
  uint32_t blocks = 0;
  while (blocks < kPlannedBlocks && throttle.admits(blocks * kBlock, blocks)) ++blocks;
  return blocks;
}

uint32_t blocks_after(int rounds, Throttle& throttle, double bits_per_second, double delay) {
  for (int round = 0; round < rounds; ++round) {
    uint64_t load = blocks_admitted(throttle) * kBlock;
    throttle.on_block_done(load, from_seconds(std::max(delay, static_cast<double>(load) * 8 / bits_per_second)));
  }
  return blocks_admitted(throttle);
}

TEST(Throttle, OpensAtOnceOnAFastLinkAndFollowsItsSpeed) {
  Throttle throttle;
  EXPECT_EQ(blocks_admitted(throttle), 2);
  EXPECT_EQ(blocks_after(1, throttle, 10e9, 100e-6), kPlannedBlocks);
  EXPECT_EQ(blocks_after(1, throttle, 100e6, 100e-6), 2);
  EXPECT_EQ(blocks_after(1, throttle, 10e9, 100e-6), kPlannedBlocks);
}

TEST(Throttle, StaysNearlyShutOnASlowLink) {
  for (double rate : {1e6, 100e6}) {
    Throttle throttle;
    EXPECT_LE(blocks_after(100, throttle, rate, 100e-6), 4);
  }
}

TEST(Throttle, OpensOnALongLink) {
  Throttle throttle;
  EXPECT_EQ(blocks_after(5, throttle, 1e9, 0.2), kPlannedBlocks);
}

TEST(Throttle, NeverStopsAnOperationWhoseBlocksAreLarge) {
  Throttle throttle;
  throttle.on_block_done(1, Duration(0));
  EXPECT_TRUE(throttle.admits(uint64_t{1} << 40, 1));
  EXPECT_FALSE(throttle.admits(uint64_t{1} << 40, 2));
}

}  // namespace
}  // namespace sennit
