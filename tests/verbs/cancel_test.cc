// Once a cancel has returned, nothing touches the transfer's memory, though writes were in flight.
#include <sys/mman.h>

#include "tests/verbs/rig.h"

namespace sennit::net::test {
namespace {

constexpr size_t kSize = 4 * kMiB;

// Memory that stays pinned keeps its key, so only sennit stands between a late write and its pages.
class Cancel : public testing::Test {
 protected:
  Cancel() { pair.warm_up(); }

  // a's writes are held from now on.
  void start_and_hold() {
    fake::hold("fake0:1");
    uint64_t before = fake::counts().writes.bytes;
    receive = &receive_into(b, 1, to.all, pinned_to.get());
    send = &send_from(a, 1, from.all, pinned_from.get());
    ASSERT_TRUE(comes_true([&] { return fake::counts().writes.bytes > before; }));
  }

  // The link goes on, and takes RDMA up again. A touch of protected pages is a fault.
  void expect_recovery() {
    fake::release();
    EXPECT_TRUE(exchanges(pair, 8));
    EXPECT_TRUE(comes_to_use_rdma(pair));
    pair.pause();
  }

  Log log;
  Pages from{kSize};
  Pages to{kSize};
  Pair pair = pair_with();
  Station& a = *pair.a;
  Station& b = *pair.b;
  std::shared_ptr<Pinned> pinned_from = a.endpoint->pin({from.data(), kSize});
  std::shared_ptr<Pinned> pinned_to = b.endpoint->pin({to.data(), kSize});
  Tracked<Receive>* receive = nullptr;
  Tracked<Send>* send = nullptr;

  void TearDown() override {
    if (send != nullptr && pair.a) cancel(a, *send);
    if (receive != nullptr && pair.b) cancel(b, *receive);
    EXPECT_EQ(fake::counts().failed, 0U);
  }
};

TEST_F(Cancel, AReceiveWithWritesInFlight) {
  start_and_hold();
  cancel(b, *receive);
  to.protect(PROT_NONE);
  expect_recovery();
  EXPECT_FALSE(has_ended(b, *receive));
}

TEST_F(Cancel, ASendWithWritesInFlight) {
  start_and_hold();
  cancel(a, *send);
  from.protect(PROT_NONE);
  expect_recovery();
  EXPECT_FALSE(has_ended(b, *receive));
}

TEST_F(Cancel, BothAtOnce) {
  start_and_hold();
  {
    auto first = a.endpoint->lock();
    auto second = b.endpoint->lock();
    a.endpoint->cancel(*send);
    b.endpoint->cancel(*receive);
  }
  from.protect(PROT_NONE);
  to.protect(PROT_NONE);
  expect_recovery();
}

TEST_F(Cancel, AReceiveWhoseGrantTheSenderHoldsOrHasYetToGet) {
  for (bool grant_arrives : {true, false}) {
    to.protect(PROT_READ | PROT_WRITE);
    uint32_t id = fresh_id();
    if (!grant_arrives) fake::hold("fake1:1");
    receive = &receive_into(b, id, to.all, pinned_to.get());
    pair.pause(1);
    cancel(b, *receive);
    to.protect(PROT_NONE);
    fake::release();
    send = &send_from(a, id, from.all, pinned_from.get());
    expect_recovery();
    cancel(a, *send);
  }
}

TEST_F(Cancel, AReceiveWhileThePortIsDown) {
  start_and_hold();
  fake::take_down("fake0:1", fake::Event::kNone);
  cancel(b, *receive);
  to.protect(PROT_NONE);
  EXPECT_TRUE(exchanges(pair, 8));
  fake::bring_up("fake0:1", fake::Event::kNone);
  expect_recovery();
}

TEST_F(Cancel, OtherMessagesInFlightStillArrive) {
  start_and_hold();
  std::vector<Tracked<Receive>*> others;
  for (size_t size : {size_t{8}, 60 * kKiB, 3 * kMiB}) {
    uint32_t id = fresh_id();
    others.push_back(&b.receive(id, size));
    a.send(id, size);
  }
  fake::let_through(2);
  cancel(b, *receive);
  to.protect(PROT_NONE);
  expect_recovery();
  for (auto* other : others) EXPECT_TRUE(b.gets(*other, other->capacity));
}

TEST_F(Cancel, ClosingTheReceiversEndpointStopsWritesInFlight) {
  start_and_hold();
  pair.b.reset();
  to.protect(PROT_NONE);
  fake::release();
  EXPECT_EQ(a.failure_of(*send).error.fault(), Fault::kPeerLost);
}

TEST_F(Cancel, AReceiveThatFailsWithItsSendersEndIsNotWrittenAfterwards) {
  start_and_hold();
  std::shared_ptr<Endpoint> still_there = a.endpoint;
  pair.a.reset();
  from.protect(PROT_NONE);
  EXPECT_EQ(b.failure_of(*receive).error.fault(), Fault::kPeerLost);
  to.protect(PROT_NONE);
  fake::release();
}

// Its payload was sent again another way, and the first copy is still on the wire.
TEST(LateWrites, DoNotReachAReceiveThatHasEnded) {
  Pages to(kMiB);
  Pair pair = pair_with();
  pair.warm_up();
  std::shared_ptr<Pinned> pinned = pair.b->endpoint->pin({to.data(), kMiB});
  fake::hold("fake0:1");
  auto& receive = receive_into(*pair.b, 1, to.all, pinned.get());
  pair.a->send(1, kMiB);
  ASSERT_TRUE(pair.b->succeeds(receive));
  EXPECT_TRUE(std::ranges::equal(to.all, pattern(kMiB, 1)));
  to.protect(PROT_NONE);
  fake::release();
  EXPECT_TRUE(comes_to_use_rdma(pair));
}

}  // namespace
}  // namespace sennit::net::test
