// The conformance suite: what every transport must do, seen through endpoints.
#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/net/stations.h"
#include "tests/net/transports.h"
#include "tests/support/effort.h"

namespace sennit::net::test {
namespace {

using testing::HasSubstr;

constexpr size_t kMiB = size_t{1} << 20;

// Emulated RDMA moves about 25 MB/s.
size_t large_size(size_t mebibytes, size_t if_emulated) { return (over_real_verbs() ? if_emulated : mebibytes) * kMiB; }

Settings settings_of(const Transport& transport) {
  Settings settings = loopback_settings(transport.choice);
  settings.tcp_streams = settings.threads = transport.streams;
  settings.rdma.devices = transport.rdma_devices;
  return settings;
}

class Conformance : public testing::TestWithParam<Transport> {
 protected:
  Pair pair{settings_of(GetParam()), GetParam().one_endpoint};
  Station& a = *pair.a;
  Station& b = *pair.b;
};

const std::vector<size_t> kSizes = {0, 1, 192, 193, 1025, 8447, 65536, 65537, 262144, 262145, 3 * kMiB + 7};

TEST_P(Conformance, UsesTheTransportThatWasAskedFor) {
  pair.warm_up();
  auto lock = a.endpoint->lock();
  EXPECT_THAT(a.endpoint->describe(*a.link), HasSubstr(GetParam().description));
}

TEST_P(Conformance, EverySizeArrivesWhicheverEndPostsFirst) {
  pair.warm_up();
  uint32_t id = 0;
  for (size_t size : kSizes) {
    for (size_t slack : {size_t{0}, kMiB}) {
      auto& early = b.receive(++id, size + slack);
      EXPECT_TRUE(a.succeeds(a.send(id, size)));
      EXPECT_TRUE(b.gets(early, size));

      auto& send = a.send(++id, size);
      std::this_thread::sleep_for(std::chrono::milliseconds(3));
      EXPECT_TRUE(b.gets(b.receive(id, size + slack), size));
      EXPECT_TRUE(a.succeeds(send));
    }
  }
}

TEST_P(Conformance, OrderedReceivesGetTheSameBytes) {
  uint32_t id = 0;
  for (size_t size : kSizes) {
    auto& receive = b.receive(++id, size + 5, [](auto& transfer) { transfer.ordered = true; });
    a.send(id, size);
    EXPECT_TRUE(b.gets(receive, size));
  }
}

TEST_P(Conformance, RandomTrafficBothWaysMatchesByKeyAndLeavesNothingBehind) {
  pair.warm_up();
  std::mt19937 random(7);
  const uint32_t count = sennit::test::full_run() ? 1500 : 250;
  std::vector<size_t> sizes(count);
  for (size_t& size : sizes) size = random() % (size_t{2} << (random() % 19));
  std::vector<uint32_t> posts(size_t{2} * count);
  std::iota(posts.begin(), posts.end(), 0);
  std::ranges::shuffle(posts, random);

  std::vector<Tracked<Receive>*> receives(count);
  std::vector<Tracked<Send>*> sends(count);
  auto sender = [&](uint32_t id) -> Station& { return id % 2 == 0 ? a : b; };
  for (uint32_t post : posts) {
    uint32_t id = post / 2;
    if (post % 2 == 0) {
      sends[id] = &sender(id).send(id, sizes[id], static_cast<int>(random() % 3));
    } else {
      receives[id] = &sender(id + 1).receive(id, sizes[id] + (random() % 4 == 0 ? 100'000 : 0));
    }
  }
  for (uint32_t id = 0; id < count; ++id) {
    ASSERT_TRUE(sender(id + 1).gets(*receives[id], sizes[id]));
    ASSERT_TRUE(sender(id).succeeds(*sends[id]));
  }
  pair.pause();
  EXPECT_TRUE(a.eventually([&] { return a.unmatched == 0; }));
  EXPECT_TRUE(b.eventually([&] { return b.unmatched == 0; }));
}

TEST_P(Conformance, ASenderCannotRunFarAheadAndItsStalledMessagesBlockNoOther) {
  constexpr uint32_t kCount = 256;
  constexpr size_t kSize = 60'000;
  std::vector<Tracked<Send>*> sends;
  for (uint32_t id = 0; id < kCount; ++id) sends.push_back(&a.send(id, kSize));
  a.send(kCount, kSize);
  ASSERT_TRUE(b.gets(b.receive(kCount, kSize), kSize));
  {
    auto lock = a.endpoint->lock();
    size_t taken = std::ranges::count_if(sends, [](auto* send) { return send->ended; });
    EXPECT_LE(taken * kSize, 2 * kMiB);
  }
  for (uint32_t id = 0; id < kCount; ++id) ASSERT_TRUE(b.gets(b.receive(id, kSize), kSize));
}

TEST_P(Conformance, AnUrgentMessageOvertakesALargeOneInMidTransfer) {
  pair.warm_up();
  const size_t size = large_size(64, 24);
  uint64_t large_had = 0;
  auto& large = b.receive(1, size);
  auto& urgent = b.receive(2, kMiB, [&](auto& transfer) { transfer.then = [&] { large_had = large.bytes_moved(); }; });
  // The urgent one is posted when a lowly message has had its turn among the large one's frames, so that no timing
  // decides it. The lowly one is small, so that it ends then, and not when the receiver gets round to it.
  b.receive(3, 1000);
  pair.pause(1);
  {
    std::vector<std::byte> bytes = pattern(size, 1);
    auto lock = a.endpoint->lock();
    a.queue(4, pattern(100'000, 4));  // so that the next cannot skip the queue
    a.queue(3, pattern(1000, 3), -1).then = [&] { a.queue(2, pattern(kMiB, 2), 1); };
    a.queue(1, std::move(bytes));
    a.endpoint->flush();
  }
  EXPECT_TRUE(b.gets(urgent, kMiB));
  EXPECT_TRUE(b.gets(large, size));
  EXPECT_GT(large_had, 0U);
  EXPECT_LT(large_had, size);
}

TEST_P(Conformance, ALowPriorityIsNotStarved) {
  pair.warm_up();
  const size_t size = large_size(32, 24);
  uint64_t urgent_had = 0;
  auto& urgent = b.receive(1, size);
  auto& low = b.receive(2, 1000, [&](auto& transfer) { transfer.then = [&] { urgent_had = urgent.bytes_moved(); }; });
  pair.pause(1);
  {
    std::vector<std::byte> bytes = pattern(size, 1);
    auto lock = a.endpoint->lock();
    a.queue(4, pattern(100'000, 4), 5);
    a.queue(2, pattern(1000, 2), -5);
    a.queue(1, std::move(bytes), 5);
    a.endpoint->flush();
  }
  EXPECT_TRUE(b.gets(low, 1000));
  EXPECT_TRUE(b.gets(urgent, size));
  EXPECT_GT(urgent_had, 0U);
  EXPECT_LT(urgent_had, size);
}

TEST_P(Conformance, AMessageLongerThanItsReceiveFailsItAndWritesNothing) {
  uint32_t id = 0;
  for (auto [size, capacity] : {std::pair<size_t, size_t>{9, 8}, {kMiB, 8}, {200'000, 100'000}, {2 * kMiB, kMiB}}) {
    auto& receive = b.receive(++id, capacity);
    a.send(id, size);
    Failure failure = b.failure_of(receive);
    EXPECT_EQ(failure.error.fault(), Fault::kMismatch);
    EXPECT_THAT(failure.error.what(), HasSubstr(std::to_string(size)));
    EXPECT_EQ(receive.bytes, std::vector(capacity + 64, Station::kUntouched));
  }
}

TEST_P(Conformance, DifferentSignaturesFailTheReceiveWithTheSenders) {
  uint32_t id = 0;
  for (size_t size : {size_t{4}, kMiB}) {
    auto& receive = b.receive(++id, size, [](auto& transfer) { transfer.signature = {1, 2}; });
    a.send(id, size, 0, {1, 3});
    EXPECT_EQ(b.failure_of(receive).theirs, (Signature{1, 3}));
  }
}

TEST_P(Conformance, CancelledTransfersLeaveTheirMemoryAloneAndTheLinkInOrder) {
  pair.warm_up();
  const size_t size = large_size(16, 6);
  for (uint32_t id = 1; id <= 6; ++id) {
    auto& receive = b.receive(id, size);
    auto& send = a.send(id, size);
    ASSERT_TRUE(b.eventually([&] { return receive.bytes_moved() > 0; }));
    // Freed memory shows any later use to the sanitizers, and as a fault.
    auto cancel = [](Station& station, auto& transfer) {
      auto lock = station.endpoint->lock();
      station.endpoint->cancel(transfer);
      transfer.bytes = std::vector<std::byte>();
      EXPECT_FALSE(transfer.pending());
    };
    if (id % 3 != 0) cancel(a, send);
    if (id % 3 != 1) cancel(b, receive);
    a.send(100 + id, kMiB);
    ASSERT_TRUE(b.gets(b.receive(100 + id, kMiB), kMiB));
  }
}

TEST_P(Conformance, NoticesArriveInOrder) {
  std::vector<std::vector<std::byte>> notices = {pattern(0, 1), pattern(10, 2), pattern(kMaxNoticeBytes, 3)};
  {
    auto lock = a.endpoint->lock();
    for (const auto& notice : notices) a.endpoint->notify(*a.link, b.number, notice);
    a.endpoint->flush();
  }
  EXPECT_TRUE(b.eventually([&] { return b.notices == notices; }));
}

TEST_P(Conformance, WaitingForAClosedMailboxFailsButWhatItSentStillArrives) {
  ASSERT_TRUE(b.succeeds(b.send(1, 1000)));
  std::shared_ptr<Endpoint> still_there = b.endpoint;
  pair.b.reset();
  auto& receive = a.receive(2, 8);
  auto& send = a.send(3, kMiB);
  EXPECT_THAT(a.failure_of(receive).error.what(), HasSubstr("has closed its end"));
  EXPECT_EQ(a.failure_of(send).error.fault(), Fault::kPeerLost);
  EXPECT_TRUE(a.gets(a.receive(1, 1000), 1000));
}

TEST_P(Conformance, WhatWasSentSurvivesItsSendersShutdown) {
  for (uint32_t id = 0; id < 20; ++id) ASSERT_TRUE(b.succeeds(b.send(id, 60'000)));
  pair.b.reset();
  EXPECT_EQ(a.failure_of(a.receive(99, 8)).error.fault(), Fault::kPeerLost);
  for (uint32_t id = 0; id < 20; ++id) EXPECT_TRUE(a.gets(a.receive(id, 60'000), 60'000));
}

TEST_P(Conformance, TransfersEndWithNobodyDrivingThem) {
  std::atomic<bool> arrived = false;
  auto& receive = b.receive(1, 8 * kMiB, [&](auto& transfer) { transfer.then = [&] { arrived = true; }; });
  a.send(1, 8 * kMiB);
  for (Time end = deadline(); Clock::now() < end && !arrived;)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_TRUE(arrived);
  EXPECT_TRUE(b.gets(receive, 8 * kMiB));
}

TEST_P(Conformance, SeveralThreadsWaitOnOneEndpoint) {
  constexpr uint32_t kThreads = 4;
  constexpr uint32_t kRounds = 40;
  std::vector<std::jthread> threads;
  for (uint32_t thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      for (uint32_t id = thread; id < kThreads * kRounds; id += kThreads) {
        auto& receive = b.receive(id, size_t{id} * 2000);
        auto lock = b.endpoint->lock();
        b.endpoint->wait(lock, receive.ended);
        lock.unlock();
        EXPECT_TRUE(b.gets(receive, size_t{id} * 2000));
      }
    });
  }
  for (uint32_t id = 0; id < kThreads * kRounds; ++id) {
    // Some pauses are long enough for the waiters to fall asleep.
    if (id % 16 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    a.send(id, size_t{id} * 2000);
  }
}

INSTANTIATE_TEST_SUITE_P(Transports, Conformance, testing::ValuesIn(transports()),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace sennit::net::test
