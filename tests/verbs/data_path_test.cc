// What traffic costs in requests, completions, copies and pinned memory.
#include <sys/mman.h>

#include "tests/support/effort.h"
#include "tests/verbs/rig.h"

namespace sennit::net::test {
namespace {

using testing::HasSubstr;

TEST(DataPath, ASmallMessageIsOneInlineWrite) {
  Pair pair = pair_with();
  ASSERT_TRUE(exchanges(pair, 8));
  pair.pause();
  constexpr uint64_t kMessages = 400;
  fake::Counts before = fake::counts();
  for (uint64_t i = 0; i < kMessages / 2; ++i) ASSERT_TRUE(exchanges(pair, 64));
  fake::Counts after = fake::counts();
  EXPECT_GE(after.inlined - before.inlined, kMessages);
  EXPECT_LT(after.requests - before.requests, kMessages * 3 / 2);
  EXPECT_LT(after.signalled - before.signalled, kMessages / 8);
  EXPECT_EQ(after.registrations, before.registrations);
}

TEST(DataPath, ADeviceThatTakesLittleOrNothingInlineWorks) {
  std::vector<fake::Device> devices = fake::roce_devices(2);
  devices[0].most_inline = 0;
  devices[1].most_inline = 100;
  fake::reset(devices);
  Pair pair = pair_with();
  for (size_t size : {0, 1, 64, 128}) EXPECT_TRUE(exchanges(pair, size));
  EXPECT_GT(fake::counts().inlined, 0U);
}

TEST(DataPath, MessagesThatArePostedTogetherShareADoorbell) {
  Pair pair = pair_with();
  pair.warm_up();
  constexpr uint32_t kMessages = 100;
  {
    auto others = pair.b->endpoint->lock();
    auto lock = pair.a->endpoint->lock();
    fake::Counts before = fake::counts();
    for (uint32_t id = 0; id < kMessages; ++id) pair.a->queue(id, pattern(200, id));
    pair.a->endpoint->flush();
    fake::Counts after = fake::counts();
    EXPECT_GE(after.writes_with_immediate.bytes - before.writes_with_immediate.bytes, kMessages * 200);
    EXPECT_LE(after.posts - before.posts, 2U);
  }
  for (uint32_t id = 0; id < kMessages; ++id) ASSERT_TRUE(pair.b->gets(pair.b->receive(id, 200), 200));
}

TEST(DataPath, TheCpuNeverTouchesAGrantedPayload) {
  fake::set_options({.moves_payloads = false});
  Pages from(8 * kMiB);
  Pages to(8 * kMiB);
  from.protect(PROT_NONE);
  to.protect(PROT_NONE);
  Pair pair = pair_with();
  ASSERT_TRUE(exchanges(pair, 8));
  for (size_t size : {16 * kKiB + 1, 64 * kKiB, 64 * kKiB + 1, 512 * kKiB, 512 * kKiB + 1, 8 * kMiB}) {
    // The smaller sizes are copied unless their callers have pinned them.
    auto source = size <= 64 * kKiB ? pair.a->endpoint->pin({from.data(), size}) : nullptr;
    auto target = size <= 64 * kKiB ? pair.b->endpoint->pin({to.data(), to.all.size()}) : nullptr;
    for (bool receive_first : {true, false}) {
      fake::Counts before = fake::counts();
      uint32_t id = fresh_id();
      Tracked<Receive>* receive = receive_first ? &receive_into(*pair.b, id, to.all, target.get()) : nullptr;
      auto& send = send_from(*pair.a, id, from.all.first(size), source.get());
      if (!receive_first) pair.pause(1);
      ASSERT_TRUE(pair.b->succeeds(receive_first ? *receive : receive_into(*pair.b, id, to.all, target.get())));
      ASSERT_TRUE(pair.a->succeeds(send));
      EXPECT_EQ(fake::counts().writes.bytes - before.writes.bytes, size);
    }
  }
}

TEST(DataPath, AReceiveThatIsPostedBeforeAnyRailIsUpIsNotCopied) {
  fake::set_options({.moves_payloads = false});
  Pages from(kMiB);
  Pages to(kMiB);
  from.protect(PROT_NONE);
  to.protect(PROT_NONE);
  Pair pair = pair_with();
  uint32_t id = fresh_id();
  auto& receive = receive_into(*pair.b, id, to.all);
  send_from(*pair.a, id, from.all);
  EXPECT_TRUE(pair.b->succeeds(receive));
}

TEST(DataPath, AnOrderedReceiveIsCopiedUnlessItIsDirect) {
  Pair pair = pair_with();
  ASSERT_TRUE(exchanges(pair, 8));
  for (bool direct : {false, true}) {
    uint32_t id = fresh_id();
    std::vector<std::byte> message = pattern(kMiB, id);
    auto& receive = pair.b->receive(id, kMiB, [&](Receive& transfer) {
      transfer.ordered = true;
      transfer.direct = direct;
    });
    ASSERT_TRUE(pair.a->succeeds(send_from(*pair.a, id, message, nullptr, direct)));
    ASSERT_TRUE(pair.b->gets(receive, kMiB));
    EXPECT_EQ(fake::counts().writes.bytes, direct ? kMiB : 0);
  }
}

TEST(DataPath, OnlyPayloadsMayLandOutOfOrderAndOnlyIfThatIsAllowed) {
  for (bool allowed : {true, false}) {
    Pages pages(3 * kMiB);
    Pair pair = pair_with({{"NCCL_IB_PCI_RELAXED_ORDERING", allowed ? "" : "0"}});
    ASSERT_TRUE(exchanges(pair, 8));
    std::shared_ptr<Pinned> pinned = pair.a->endpoint->pin({pages.data(), pages.all.size()});
    ASSERT_NE(pinned, nullptr);
    for (const fake::RegionView& region : fake::regions()) {
      EXPECT_EQ((region.access & IBV_ACCESS_RELAXED_ORDERING) != 0, allowed && region.bytes == pages.all.size());
      EXPECT_EQ(region.access & IBV_ACCESS_REMOTE_READ, 0U);
    }
  }
}

TEST(DataPath, BulkTrafficBringsMoreQueuePairsAndUsesThem) {
  Pair pair = pair_with({{"NCCL_IB_QPS_PER_CONNECTION", "4"}});
  ASSERT_TRUE(exchanges(pair, 8));
  pair.pause();
  EXPECT_EQ(working_pairs("fake0:1").size(), 1U);
  pair.warm_up();
  ASSERT_TRUE(comes_true([] { return working_pairs().size() == 8; }));
  pair.pause();

  // With nothing completing, each takes its fill of a large message.
  std::vector<std::byte> message = pattern(16 * kMiB, 1);
  auto& receive = pair.b->receive(1, 16 * kMiB);
  pair.pause();
  // Nothing slow may follow, since a rail that is held for a second is given up.
  fake::hold("fake0:1");
  uint64_t before = fake::counts().writes.bytes;
  auto& send = pair.a->lend(1, message);
  EXPECT_TRUE(comes_true([&] { return fake::counts().writes.bytes - before >= 2 * kMiB; }));
  pair.pause(1);
  EXPECT_LE(fake::counts().writes.bytes - before, 6 * kMiB);
  fake::release();
  EXPECT_TRUE(pair.b->gets(receive, 16 * kMiB));
  EXPECT_TRUE(pair.a->succeeds(send));
}

TEST(DataPath, ASenderNeverOverrunsAReceiverThatIsBusy) {
  Pair pair = pair_with();
  ASSERT_TRUE(exchanges(pair, 8));
  for (size_t size : {size_t{0}, size_t{3000}, 64 * kKiB}) {
    std::vector<uint32_t> ids(size < 64 * kKiB ? 600 : 40);
    {
      auto busy = pair.b->endpoint->lock();
      for (uint32_t& id : ids) pair.a->send(id = fresh_id(), size);
    }
    for (uint32_t id : ids) ASSERT_TRUE(pair.b->gets(pair.b->receive(id, size), size));
  }
  EXPECT_EQ(fake::counts().receiver_not_ready, 0U);
}

TEST(DataPath, PinnedMemoryPerPeerIsSmallWhateverTheTrafficAndShrinksWithManyPeers) {
  const size_t peers = sennit::test::full_run() ? 100 : 40;
  auto pinned_at_hub = [] {
    size_t bytes = 0;
    for (const fake::RegionView& region : fake::regions()) bytes += region.device == "fake0" ? region.bytes : 0;
    return bytes;
  };
  std::shared_ptr<Endpoint> hub = endpoint_on("fake0");
  EXPECT_EQ(pinned_at_hub(), 0U);
  std::deque<Pair> pairs;
  for (size_t peer = 0; peer < peers; ++peer) {
    size_t before = pinned_at_hub();
    const Pair& pair = pairs.emplace_back(hub, endpoint_on("fake1"));
    for (size_t size : {size_t{8}, 64 * kKiB, 64 * kKiB, size_t{20'000}}) ASSERT_TRUE(exchanges(pair, size));
    EXPECT_LE(pinned_at_hub() - before, peer < 16 ? 256 * kKiB : 32 * kKiB);
  }
  EXPECT_LE(fake::calls("create_cq"), peers + peers / 8);
  EXPECT_TRUE(comes_to_use_rdma(pairs.back()));

  pairs.clear();
  EXPECT_TRUE(comes_true([] { return working_pairs().empty(); }));
  EXPECT_TRUE(comes_true([] {
    return std::ranges::all_of(fake::regions(), [](const fake::RegionView& region) { return region.bytes >= kMiB; });
  }));
}

TEST(DataPath, AnIdleEndpointStopsPollingAndACompletionWakesIt) {
  Pair pair = pair_with();
  pair.warm_up();
  // Polling would make a million calls in such a time.
  EXPECT_TRUE(comes_true([] {
    uint64_t before = fake::counts().polls;
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    return fake::counts().polls - before < 500;
  }));

  uint64_t before = fake::counts().completion_events;
  constexpr uint32_t kMessages = 20;
  std::jthread waiter([&] {
    for (uint32_t id = 0; id < kMessages; ++id) {
      auto& receive = pair.b->receive(id, 8);
      auto lock = pair.b->endpoint->lock();
      pair.b->endpoint->wait(lock, receive.ended, deadline());
      EXPECT_TRUE(receive.ended);
    }
  });
  for (uint32_t id = 0; id < kMessages; ++id) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    pair.a->send(id, 8);
  }
  waiter.join();
  EXPECT_GE(fake::counts().completion_events - before, kMessages / 4);
}

TEST(DataPath, UnaskedVerbsJoinsHostsAndSharedMemoryJoinsRanksOfOne) {
  {
    Pair neighbours = pair_with({{"SENNIT_TRANSPORT", "auto"}, {"NCCL_HOSTID", ""}});
    neighbours.warm_up();
    EXPECT_THAT(route_of(*neighbours.a), HasSubstr("shared memory"));
    EXPECT_EQ(fake::calls("create_qp"), 0U);
  }
  EXPECT_TRUE(stays_on_tcp(pair_with({{"SENNIT_TRANSPORT", "tcp"}})));
  EXPECT_EQ(fake::calls("create_qp"), 0U);
  Pair pair = pair_with({{"SENNIT_TRANSPORT", "auto"}});
  EXPECT_TRUE(comes_to_use_rdma(pair));
  EXPECT_THAT(route_of(*pair.a), HasSubstr("verbs (fake0:1 to 192.0.2.2)"));
}

TEST(DataPath, APeersOrderlyEndIsNoCauseForAWarning) {
  Log log;
  for (int round = 0; round < 6; ++round) {
    Pair pair = pair_with();
    ASSERT_TRUE(exchanges(pair, round % 2 == 0 ? 8 : kMiB));
    pair.b.reset();
    EXPECT_EQ(pair.a->failure_of(pair.a->receive(1, kMiB)).error.fault(), Fault::kPeerLost);
  }
  EXPECT_EQ(log.warnings(), "");
}

}  // namespace
}  // namespace sennit::net::test
