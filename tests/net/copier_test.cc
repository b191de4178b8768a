#include "net/shm/copier.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <vector>

namespace sennit::net::shm {
namespace {

constexpr int kPeriod = StoreChoice::kPeriod;

// How many copies of that many periods stream, at these costs.
int streamed(StoreChoice& choice, int periods, double cached, double streaming) {
  int count = 0;
  for (int i = 0; i < periods * kPeriod; ++i) {
    bool streams = choice.next() == Stores::kStreaming;
    count += streams ? 1 : 0;
    double cost = streams ? streaming : cached;
    choice.record(choice.times_next() ? cost : 0);
  }
  return count;
}

TEST(StoreChoice, KeepsToTheCacheUnlessStreamingIsMuchFaster) {
  StoreChoice choice;
  EXPECT_EQ(streamed(choice, 20, 1.0, 0.9), 20);
}

TEST(StoreChoice, FollowsAThreadThatMovesAndMovesBack) {
  StoreChoice choice;
  streamed(choice, 3, 1.0, 0.5);
  EXPECT_EQ(streamed(choice, 20, 1.0, 0.5), 20 * (kPeriod - 1));
  streamed(choice, 3, 0.4, 0.5);
  EXPECT_EQ(streamed(choice, 20, 0.4, 0.5), 20);
}

TEST(StoreChoice, IgnoresCopiesThatWereInterrupted) {
  StoreChoice choice;
  for (int i = 0; i < 10; ++i) {
    EXPECT_EQ(streamed(choice, 1, 100.0, 1.0), 1);
    EXPECT_EQ(streamed(choice, 1, 1.0, 1.0), 1);
  }
}

TEST(Copier, BothKindsOfStoreWriteThePayloadAndNothingElse) {
  constexpr std::byte kUntouched{0xa5};
  alignas(64) static std::array<std::byte, Copier::kLarge + 1024> ring;
  std::mt19937 random(1);
  for (size_t length = Copier::kLarge; length < Copier::kLarge + 300; ++length) {
    size_t skew = length % 17;
    std::vector<std::byte> source(skew + length);
    std::ranges::generate(source, [&] { return static_cast<std::byte>(random()); });
    std::vector<std::byte> expected(ring.size(), kUntouched);
    std::copy_n(source.data() + skew, length, expected.data() + 64);
    for (Stores stores : {Stores::kCached, Stores::kStreaming}) {
      ring.fill(kUntouched);
      copy_by(stores, ring.data() + 64, source.data() + skew, length);
      ASSERT_TRUE(std::ranges::equal(ring, expected)) << length << " bytes";
    }
  }
}

}  // namespace
}  // namespace sennit::net::shm
