// Rails that die, with messages in flight, and come back.
#include "tests/support/effort.h"
#include "tests/verbs/rig.h"

namespace sennit::net::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

// Runs `fault` while messages of all kinds are on their way in both directions.
void survives(const Pair& pair, const std::function<void()>& fault) {
  std::vector<std::pair<Station*, Tracked<Receive>*>> receives;
  std::vector<std::pair<Station*, Tracked<Send>*>> sends;
  // They are made first, since a rail that is held for long is given up.
  std::deque<std::pair<uint32_t, std::vector<std::byte>>> messages;
  for (size_t size : {4 * kMiB, size_t{8}, size_t{50'000}, size_t{100'000}}) {
    for (uint32_t id : {fresh_id(), fresh_id()}) messages.emplace_back(id, pattern(size, id));
  }
  auto post_both_ways = [&] {
    for (auto [from, to] : {std::pair(pair.a.get(), pair.b.get()), std::pair(pair.b.get(), pair.a.get())}) {
      auto& [id, bytes] = messages.front();
      receives.emplace_back(to, &to->receive(id, bytes.size()));
      auto lock = from->endpoint->lock();
      sends.emplace_back(from, &from->queue(id, std::move(bytes)));
      from->endpoint->flush();
      messages.pop_front();
    }
  };
  fake::hold();
  uint64_t before = fake::counts().writes.bytes;
  post_both_ways();
  ASSERT_TRUE(comes_true([&] {
    fake::let_through(1);
    return fake::counts().writes.bytes >= before + 2 * kMiB || has_ended(*pair.b, *receives.front().second);
  }));
  while (!messages.empty()) post_both_ways();
  fault();
  fake::release();
  for (auto [station, receive] : receives) ASSERT_TRUE(station->gets(*receive, receive->capacity));
  for (auto [station, send] : sends) ASSERT_TRUE(station->succeeds(*send));
}

bool comes_to_send_from(const Pair& pair, const std::string& port) {
  uint64_t before = fake::bytes_from(port);
  return comes_true([&] { return !exchanges(pair, 4 * kMiB) || fake::bytes_from(port) > before + kMiB; }) &&
         fake::bytes_from(port) > before + kMiB;
}

// fake0 and fake1 at one end, fake2 and fake3 at the other.
Pair pair_of_two_ports(size_t own_ports) {
  fake::reset(fake::roce_devices(4));
  return {endpoint_on("fake0,fake1", {}, own_ports), endpoint_on("fake2,fake3", {}, own_ports)};
}

class PortLoss : public testing::TestWithParam<fake::Event> {};

TEST_P(PortLoss, TheOnlyPortIsReplacedByTcpAndTakenBack) {
  Log log;
  Pair pair = pair_with();
  pair.warm_up();
  survives(pair, [] { fake::take_down("fake1:1", GetParam()); });
  EXPECT_TRUE(stays_on_tcp(pair));
  EXPECT_THAT(log.warnings(), AllOf(HasSubstr("lost the rail"), HasSubstr("fake1:1"), HasSubstr("without RDMA")));
  fake::bring_up("fake1:1", GetParam());
  EXPECT_TRUE(comes_to_use_rdma(pair));
}

TEST_P(PortLoss, OneOfTwoPortsIsDoneWithoutAndTakenBack) {
  Log log;
  Pair pair = pair_of_two_ports(2);
  pair.warm_up();
  ASSERT_TRUE(comes_to_send_from(pair, "fake0:1"));
  ASSERT_TRUE(comes_to_send_from(pair, "fake1:1"));
  survives(pair, [] { fake::take_down("fake0:1", GetParam()); });
  EXPECT_TRUE(comes_to_use_rdma(pair));
  EXPECT_THAT(log.warnings(), HasSubstr("with the others"));
  fake::bring_up("fake0:1", GetParam());
  EXPECT_TRUE(comes_to_send_from(pair, "fake0:1"));
}

TEST_P(PortLoss, ASpareStandsInUntilTheOwnPortIsBack) {
  Pair pair = pair_of_two_ports(1);
  pair.warm_up();
  auto own_only = ElementsAre("fake0:1>fake2:1", "fake2:1>fake0:1");
  EXPECT_THAT(working_paths(), own_only);
  survives(pair, [] { fake::take_down("fake0:1", GetParam()); });
  EXPECT_TRUE(comes_to_send_from(pair, "fake1:1"));
  fake::bring_up("fake0:1", GetParam());
  EXPECT_TRUE(comes_to_send_from(pair, "fake0:1"));
  EXPECT_TRUE(comes_true([&] { return testing::Value(working_paths(), own_only); }));
}

TEST_P(PortLoss, TrafficDoesNotWaitForTheLostQueuePairsToBeDestroyed) {
  Pair pair = pair_with();
  pair.warm_up();
  // A port that still says that it is active is dialled again, with newer queue pairs.
  auto lost_pairs = [count = fake::queue_pairs().size()] {
    std::vector<fake::QueuePairView> pairs = fake::queue_pairs();
    pairs.resize(count);
    return pairs;
  };
  ASSERT_TRUE(std::ranges::any_of(lost_pairs(), works));
  fake::set_options({.destroying_waits = true});
  survives(pair, [] { fake::take_down("fake1:1", GetParam()); });
  EXPECT_TRUE(std::ranges::none_of(lost_pairs(), works));
  fake::set_options({});
  EXPECT_TRUE(comes_true([&] { return std::ranges::none_of(lost_pairs(), &fake::QueuePairView::alive); }));
}

INSTANTIATE_TEST_SUITE_P(Failover, PortLoss, testing::Values(fake::Event::kRaised, fake::Event::kNone),
                         [](const auto& test) { return test.param == fake::Event::kNone ? "Silent" : "Announced"; });

TEST(Failover, WritesThatLandButAreNeverAcknowledgedAreNotDoubled) {
  Pair pair = pair_with();
  pair.warm_up();
  survives(pair, [] { fake::set_reach("fake1:1", "fake0:1", false); });
  pair.pause();
  for (Station* station : {pair.a.get(), pair.b.get()}) {
    EXPECT_TRUE(station->eventually([&] { return station->unmatched == 0; }));
  }
}

TEST(Failover, APortMayComeBackUnderAnotherAddressAndWithoutAnEvent) {
  Pair pair = pair_with();
  pair.warm_up();
  survives(pair, [] { fake::take_down("fake0:1"); });
  fake::change_port("fake0:1", [](fake::Port& port) {
    port.gids = {{}, {}, {}, {}, {}, {"192.0.2.77"}};
    port.mtu = IBV_MTU_2048;
  });
  fake::bring_up("fake0:1", fake::Event::kNone);
  EXPECT_TRUE(comes_to_use_rdma(pair));
  EXPECT_THAT(route_of(*pair.b), HasSubstr("192.0.2.77"));
}

TEST(Failover, ANewLidIsFollowed) {
  fake::reset(fake::infiniband_devices(2));
  Pair pair = pair_with();
  pair.warm_up();
  survives(pair, [] {
    fake::change_port("fake1:1", [](fake::Port& port) { port.lid = 40; });
    fake::raise_event("fake1:1", IBV_EVENT_LID_CHANGE);
  });
  EXPECT_TRUE(comes_to_use_rdma(pair));
  EXPECT_THAT(route_of(*pair.a), HasSubstr("LID 40"));
}

TEST(Failover, PortsThatAreCabledCrosswiseFindEachOther) {
  Pair pair = pair_of_two_ports(2);
  fake::set_reach("fake0:1", "fake2:1", false);
  fake::set_reach("fake1:1", "fake3:1", false);
  EXPECT_TRUE(comes_to_use_rdma(pair));
}

TEST(Failover, ARailThatCannotBeMadeHoldsUpNoOther) {
  Pair pair = pair_of_two_ports(2);
  for (const char* port : {"fake2:1", "fake3:1"}) fake::set_reach("fake0:1", port, false);
  EXPECT_TRUE(comes_to_use_rdma(pair));
  EXPECT_EQ(fake::bytes_from("fake0:1"), 0U);
}

TEST(Failover, AnyStatusOfACompletionCostsARailAndNoMore) {
  constexpr int kUnnamedStatus = 31;  // the largest that the enumeration can hold
  std::vector<int> statuses = {IBV_WC_RETRY_EXC_ERR, IBV_WC_WR_FLUSH_ERR, IBV_WC_LOC_PROT_ERR, kUnnamedStatus};
  if (sennit::test::full_run()) {
    for (int status = IBV_WC_LOC_LEN_ERR; status <= IBV_WC_GENERAL_ERR; ++status) statuses.push_back(status);
  }
  int turn = 0;
  for (int status : statuses) {
    for (fake::Side side : {fake::Side::kSend, fake::Side::kReceive}) {
      SCOPED_TRACE(text("status {}, side {}", status, static_cast<int>(side)));
      Log log;
      Pair pair = pair_with();
      ASSERT_TRUE(exchanges(pair, kMiB));
      survives(pair, [&] { fake::fail_completion(side, static_cast<ibv_wc_status>(status), turn++ % 5); });
      ASSERT_EQ(fake::failures_pending(), 0);
      EXPECT_TRUE(comes_to_use_rdma(pair));
      EXPECT_THAT(log.warnings(), HasSubstr("lost the rail"));
    }
  }
}

TEST(Failover, ACallThatFailsInMidTransferCostsRailsAndNoMore) {
  for (const char* call : {"post_send", "post_recv", "poll_cq"}) {
    SCOPED_TRACE(call);
    Pair pair = pair_with();
    pair.warm_up();
    survives(pair, [&] { fake::fail_call(call, EIO); });
    ASSERT_TRUE(comes_true([&] { return !exchanges(pair, 8) || fake::failures_pending() == 0; }));
    EXPECT_TRUE(comes_to_use_rdma(pair));
  }
}

TEST(Failover, AFatalEventOfTheDeviceLosesNothing) {
  Log log;
  Pair pair = pair_with();
  pair.warm_up();
  survives(pair, [] { fake::raise_event("fake0:1", IBV_EVENT_DEVICE_FATAL); });
  EXPECT_TRUE(comes_true([&] { return log.warnings().find("device has failed") != std::string::npos; }));
  EXPECT_TRUE(comes_to_use_rdma(pair));
}

TEST(Failover, EventsThatChangeNothingCostNoRail) {
  Log log;
  Pair pair = pair_with();
  pair.warm_up();
  for (ibv_event_type type : {IBV_EVENT_PORT_ACTIVE, IBV_EVENT_GID_CHANGE, IBV_EVENT_PKEY_CHANGE, IBV_EVENT_SM_CHANGE,
                              IBV_EVENT_CLIENT_REREGISTER}) {
    fake::raise_event("fake0:1", type);
  }
  EXPECT_TRUE(comes_true([] { return fake::calls("get_async_event") >= 5; }));
  EXPECT_TRUE(exchanges(pair, kMiB));
  EXPECT_TRUE(std::ranges::all_of(fake::queue_pairs(), &fake::QueuePairView::alive));
  EXPECT_EQ(log.warnings(), "");
}

}  // namespace
}  // namespace sennit::net::test
