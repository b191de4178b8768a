// When the library, a limit or the peer says no.
#include <sys/resource.h>

#include "tests/support/effort.h"
#include "tests/verbs/rig.h"

namespace sennit::net::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

const Variables kUnasked = {{"SENNIT_TRANSPORT", "auto"}};
const Variables kDisabled = {{"SENNIT_TRANSPORT", "auto"}, {"NCCL_IB_DISABLE", "1"}};

const std::vector<std::string> kOpeningCalls = {"get_device_list", "open_device", "query_device", "query_port",
                                                "query_gid_ex",    "query_pkey",  "alloc_pd"};
const std::vector<std::string> kConnectingCalls = {"reg_mr",    "create_comp_channel", "create_cq", "create_qp",
                                                   "modify_qp", "post_recv",           "post_send", "poll_cq"};

// Both ends' transfers fail, for a reason like this.
void expect_refusal(const Pair& pair, const testing::Matcher<std::string>& reason) {
  auto& send = pair.a->send(1, kMiB);
  auto& receive = pair.b->receive(1, kMiB);
  EXPECT_THAT(pair.a->failure_of(send).error.what(), reason);
  EXPECT_THAT(pair.b->failure_of(receive).error.what(), reason);
}

TEST(Refusal, IfOneEndHasNoRdmaBothUseTcpAndTheOtherSaysWhy) {
  EXPECT_IN_NEW_PROCESS([] {
    Log log;
    EXPECT_TRUE(stays_on_tcp(pair_with(kUnasked, kDisabled)));
    EXPECT_THAT(log.warnings(), AllOf(HasSubstr("using TCP instead of RDMA"), HasSubstr("NCCL_IB_DISABLE")));
    EXPECT_EQ(std::ranges::count(log.warnings(), '\n'), 1);
  });
}

TEST(Refusal, IfOneEndInsistsAndTheOtherHasNoRdmaBothFail) {
  auto reason = AllOf(HasSubstr("SENNIT_TRANSPORT=verbs"), HasSubstr("NCCL_IB_DISABLE"));
  auto expect_both_fail = [&](const Station& insisting, Station& sender, Station& receiver) {
    auto& receive = receiver.receive(1, 8);
    auto& unanswered = sender.receive(2, 8);
    if (&sender == &insisting) sender.send(1, 8);
    EXPECT_THAT(receiver.failure_of(receive).error.what(), reason);
    EXPECT_THAT(sender.failure_of(unanswered).error.what(), reason);
  };
  for (int round = 0; round < 4; ++round) {
    Pair pair = pair_with({}, kDisabled);
    round % 2 == 0 ? expect_both_fail(*pair.a, *pair.a, *pair.b) : expect_both_fail(*pair.a, *pair.b, *pair.a);
  }
}

TEST(Refusal, APortThatCannotBeOpenedMeansTcpOrAnError) {
  for (const std::string& call : kOpeningCalls) {
    SCOPED_TRACE(call);
    fake::reset(fake::infiniband_devices(2));
    std::shared_ptr<Endpoint> sound = endpoint_on("fake1", kUnasked);
    fake::fail_call(call, EIO, 0, 1000);
    if (call == "query_gid_ex") fake::fail_call("query_gid", EIO, 0, 1000);
    EXPECT_THROW(endpoint_on("fake0"), Error);
    Pair pair(endpoint_on("fake0", kUnasked), sound);
    EXPECT_TRUE(exchanges(pair, kMiB));
    EXPECT_THAT(route_of(*pair.a), HasSubstr("over tcp"));
  }
}

TEST(Refusal, AQueuePairThatCanNeverBeMadeMeansTcpOrAnErrorAtBothEnds) {
  for (const std::string& call : kConnectingCalls) {
    SCOPED_TRACE(call);
    fake::reset();
    fake::fail_call(call, EIO, 0, 1'000'000);
    EXPECT_TRUE(exchanges(pair_with(kUnasked), kMiB));
    // Those that may be the path's fault are tried until the timeout.
    bool patient = call == "post_send" || call == "poll_cq";
    expect_refusal(pair_with({{"SENNIT_TIMEOUT", patient ? "1" : ""}}),
                   AllOf(HasSubstr("SENNIT_TRANSPORT=verbs"), HasSubstr("fake")));
  }
}

// A full run fails each of the calls that make the first rail in turn.
TEST(Refusal, ACallThatFailsOnceLosesNothingAndRdmaFollows) {
  std::vector<std::string> calls = kConnectingCalls;
  calls.insert(calls.end(), {"req_notify_cq", "get_cq_event"});
  for (const std::string& call : calls) {
    int turns = call == "modify_qp" ? 6 : 2;
    for (int skip = sennit::test::full_run() ? 0 : turns - 1; skip < turns; ++skip) {
      SCOPED_TRACE(text("{} after {}", call, skip));
      fake::reset();
      Pair pair = pair_with(kUnasked);
      fake::fail_call(call, EIO, skip);
      ASSERT_TRUE(exchanges(pair, 8));
      ASSERT_TRUE(comes_true([] { return fake::failures_pending() == 0; }));
      ASSERT_TRUE(comes_to_use_rdma(pair));
    }
  }
}

// The fake enforces the limit, and sennit reads it from the kernel.
void limit_locked_memory(size_t bytes) {
  rlimit limit{bytes, bytes};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
  fake::set_options({.locked_memory_limit = bytes});
}

bool may_lock(size_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_max >= bytes;
}

const auto kNamesTheLimit = [](const char* limit) {
  return AllOf(HasSubstr(text("locked-memory limit is {} KiB", limit)), HasSubstr("ulimit -l unlimited"));
};

TEST(Refusal, ALockedMemoryLimitThatAllowsNoRailIsNamedWithItsCure) {
  EXPECT_IN_NEW_PROCESS([] {
    limit_locked_memory(64 * kKiB);
    expect_refusal(pair_with(), kNamesTheLimit("64"));
    Log log;
    EXPECT_TRUE(stays_on_tcp(pair_with(kUnasked)));
    EXPECT_THAT(log.warnings(), AllOf(HasSubstr("using TCP"), kNamesTheLimit("64")));
  });
}

TEST(Refusal, UnderALowLockedMemoryLimitOldBuffersMakeRoomAndLargeOnesAreCopied) {
  if (!may_lock(4 * kMiB)) GTEST_SKIP() << "the locked-memory limit is below 4 MiB already";
  EXPECT_IN_NEW_PROCESS([] {
    limit_locked_memory(4 * kMiB);
    Log log;
    std::deque<Pages> buffers;
    std::shared_ptr<Endpoint> endpoint = endpoint_on("fake0");
    Pair pair(endpoint, endpoint);
    ASSERT_TRUE(exchanges(pair, 8));
    for (uint32_t id = 0; id < 20; ++id) {
      auto& receive = receive_into(*pair.b, id, buffers.emplace_back(512 * kKiB).all);
      ASSERT_TRUE(pair.a->succeeds(send_from(*pair.a, id, buffers.emplace_back(512 * kKiB).all)));
      ASSERT_TRUE(pair.b->succeeds(receive));
    }
    EXPECT_EQ(fake::counts().writes.bytes, 10 * kMiB);
    EXPECT_EQ(log.warnings(), "");

    EXPECT_TRUE(exchanges(pair, 5 * kMiB));
    Pages large(5 * kMiB);
    EXPECT_EQ(endpoint->pin({large.data(), large.all.size()}), nullptr);
    EXPECT_THAT(log.warnings(), AllOf(HasSubstr("copied"), kNamesTheLimit("4096")));
    EXPECT_EQ(std::ranges::count(log.warnings(), '\n'), 1);
    EXPECT_TRUE(comes_to_use_rdma(pair));
  });
}

TEST(Refusal, PortsThatCannotReachEachOtherMeanTcpOrAnErrorAtBothEnds) {
  auto join = [](bool reaches) {
    fake::set_reach("fake0:1", "fake1:1", reaches);
    fake::set_reach("fake1:1", "fake0:1", reaches);
  };
  join(false);
  Pair unasked = pair_with(kUnasked);
  EXPECT_TRUE(stays_on_tcp(unasked));
  expect_refusal(pair_with({{"SENNIT_TIMEOUT", "3"}}),
                 AllOf(HasSubstr("SENNIT_TRANSPORT=verbs"), HasSubstr("does not work"), HasSubstr("192.0.2.")));
  join(true);
  EXPECT_TRUE(comes_to_use_rdma(unasked));
}

// The end with the lower id makes the first call, so there is a pair each way round.
TEST(Refusal, APathThatWorksOneWayOnlyIsTakenUpByNeitherEnd) {
  Log log;
  fake::set_reach("fake0:1", "fake1:1", false);
  std::deque<Pair> pairs;
  while (pairs.size() < 2) {
    auto [first, second] = std::pair(endpoint_on("fake0", kUnasked), endpoint_on("fake1", kUnasked));
    if ((first->card().id < second->card().id) == pairs.empty()) pairs.emplace_back(first, second);
  }
  for (int round = 0; round < 3; ++round) {
    for (const Pair& pair : pairs) {
      EXPECT_TRUE(exchanges(pair, kMiB));
      pair.pause(1);
    }
  }
  EXPECT_THAT(log.all(), testing::Not(testing::HasSubstr("is up")));
}

}  // namespace
}  // namespace sennit::net::test
