#include "net/tcp/congestion.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "net/link/pacer.h"
#include "net/tcp/sockets.h"
#include "tests/net/stations.h"

namespace sennit::net::test {
namespace {

constexpr int kUrgent = 1;
constexpr size_t kBulk = size_t{1} << 20;

std::string algorithm_of(int socket) {
  std::array<char, 17> name{};
  socklen_t length = name.size() - 1;
  getsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, name.data(), &length);
  return name.data();
}

// Both ends of a pair's one stream.
class Congestion : public testing::Test {
 protected:
  void SetUp() override {
    urgency::forget_all();
    pair_.a->send(0, 8, kUrgent);
    ASSERT_TRUE(pair_.b->gets(pair_.b->receive(0, 8), 8));
    auto first = pair_.a->endpoint->lock();
    auto second = pair_.b->endpoint->lock();
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      int number = std::stoi(entry.path().filename());
      if (number > STDERR_FILENO && tcp::peer_address(number)) ends_.push_back(number);
    }
    ASSERT_EQ(ends_.size(), 2U);
  }

  void TearDown() override { urgency::forget_all(); }

  bool choose(const std::string& algorithm) const {
    return std::ranges::all_of(ends_, [&](int end) {
      return setsockopt(end, IPPROTO_TCP, TCP_CONGESTION, algorithm.data(), algorithm.size()) == 0;
    });
  }

  long ends_on(const std::string& algorithm) const {
    return std::ranges::count_if(ends_, [&](int end) { return algorithm_of(end) == algorithm; });
  }

  Pair pair_{loopback_settings(TransportChoice::kTcp)};
  std::vector<int> ends_;
};

TEST_F(Congestion, LoopbackRunsRenoAtBothEnds) { EXPECT_EQ(ends_on("reno"), 2); }

TEST_F(Congestion, OnlyBbrIsReplaced) {
  tcp::leave_pacing_to_the_link(ends_[0]);
  EXPECT_EQ(ends_on("reno"), 2);
  if (!choose("bbr")) GTEST_SKIP() << "this process may not use BBR";
  tcp::leave_pacing_to_the_link(ends_[0]);
  EXPECT_EQ(ends_on("bbr"), 1);
}

TEST_F(Congestion, TheEndThatPacesItsBulkTrafficLeavesBbr) {
  if (!choose("bbr")) GTEST_SKIP() << "this process may not use BBR";
  pair_.a->send(1, kBulk, kUrgent);
  ASSERT_TRUE(pair_.b->gets(pair_.b->receive(1, kBulk), kBulk));
  EXPECT_EQ(ends_on("bbr"), 2);
  pair_.a->send(2, kBulk, 0);
  ASSERT_TRUE(pair_.b->gets(pair_.b->receive(2, kBulk), kBulk));
  EXPECT_EQ(ends_on("bbr"), 1);
}

}  // namespace
}  // namespace sennit::net::test
