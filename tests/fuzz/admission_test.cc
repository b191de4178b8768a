// Who gets in, case by case.
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <future>

#include "cli/top/survey.h"
#include "net/bootstrap/holder.h"
#include "net/bootstrap/rendezvous.h"
#include "net/local_sockets.h"
#include "net/shm/rail.h"
#include "net/status/server.h"
#include "tests/fuzz/campaign.h"
#include "tests/fuzz/exchange.h"
#include "tests/support/environment.h"
#include "tests/support/fails_with.h"

namespace sennit::fuzz {
namespace {

using namespace net;
using namespace std::chrono_literals;

class Admission : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (!why_not_isolated().empty()) GTEST_SKIP() << why_not_isolated();
  }

  Dice dice_{1};
  Exchange exchange_{GetParam()};
};

TEST_P(Admission, EachEndpointHasASecretOfItsOwn) {
  Secret one = exchange_.board().card().secret;
  Secret other = Exchange(GetParam()).board().card().secret;
  EXPECT_NE(one[0], other[0]);
  EXPECT_NE(one[1], other[1]);
  EXPECT_NE(one[0], one[1]);
}

TEST_P(Admission, AGreetingIsGoodOnlyOnce) {
  Descriptor memory = GetParam() ? shm::create_memory(1) : Descriptor();
  Challenge challenge;
  exchange_.converse(exchange_.dial());
  ASSERT_TRUE(exchange_.hear(challenge));
  const SealedGreeting hello =
      seal({Verdict::kHello, 1, 0, exchange_.terms, exchange_.me}, exchange_.board().card().secret, challenge.nonce);
  SealedGreeting answer;
  exchange_.say(dice_, hello, memory.get());
  EXPECT_TRUE(exchange_.hear(answer));

  exchange_.converse(exchange_.dial());
  ASSERT_TRUE(exchange_.hear(challenge));
  exchange_.say(dice_, hello, memory.get());
  EXPECT_FALSE(exchange_.hear(answer));
}

TEST_P(Admission, AnAnswerInAnotherNameIsRefused) {
  std::shared_ptr<Link> link = exchange_.be_dialled();
  exchange_.say(dice_, Challenge{.id = exchange_.me.id, .nonce = 7});
  SealedGreeting sealed;
  ASSERT_TRUE(exchange_.hear(sealed));
  uint64_t epoch = unseal(sealed, exchange_.me.secret, 7).value_or(Greeting()).epoch;
  Greeting answer{Verdict::kWelcome, epoch, link->terms().session, exchange_.terms, exchange_.me};
  ++answer.card.id;
  exchange_.say(dice_, seal(answer, exchange_.me.secret, epoch));
  exchange_.hear(sealed, [&] { return link->connected(); });
  EXPECT_FALSE(link->connected());
  EXPECT_EQ(link->peer().id, exchange_.me.id);
}

INSTANTIATE_TEST_SUITE_P(Over, Admission, testing::Bool(), name_of_transport);

TEST(SharedMemory, HasNoNameToOpenItBy) {
  struct stat status {};
  ASSERT_EQ(fstat(shm::create_memory(1).get(), &status), 0);
  EXPECT_EQ(status.st_nlink, 0U);
}

constexpr uid_t kRoot = 0;
constexpr uid_t kSomebody = 54321;

// The system call, unlike the C library's function, changes only its own thread.
template <class Action>
auto as_user(uid_t user, Action action) {
  return std::async(std::launch::async, [=] {
    if (syscall(SYS_setresuid, -1, user, -1) != 0) fail_system("act as another user");
    return action();
  });
}

class OtherUsers : public testing::Test {
 protected:
  void SetUp() override {
    if (!why_not_isolated().empty()) GTEST_SKIP() << why_not_isolated();
    try {
      as_user(kSomebody, [] {}).get();
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }
};

TEST_F(OtherUsers, AreNotChallenged) {
  Exchange exchange(true);
  Challenge challenge;
  exchange.converse(as_user(kSomebody, [&] { return exchange.dial(); }).get());
  EXPECT_FALSE(exchange.hear(challenge));
  exchange.converse(exchange.dial());
  EXPECT_TRUE(exchange.hear(challenge));
}

TEST_F(OtherUsers, AreNotGreetedOrGivenMemory) {
  Exchange exchange(true);
  Descriptor foreign = as_user(kSomebody, [&] { return shm::listen(exchange.me.id); }).get();
  std::shared_ptr<Link> link = exchange.link_to_me();
  ASSERT_NE(link->failure(), nullptr);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "another user's", link->failure()->what());
}

std::string status_socket(uid_t user, uint64_t endpoint) {
  return text("{}{}-{}-{:016x}", kStatusSocketPrefix, user, getpid(), endpoint);
}

TEST_F(OtherUsers, AreToldNoStatus) {
  StatusServer server(1);
  auto bytes_for = [&](uid_t user) {
    Descriptor caller = as_user(user, [] { return dial_locally(status_socket(kRoot, 1)); }).get();
    server.answer_callers([](Status&) {});
    std::array<char, 64> answer{};
    return recv(caller.get(), answer.data(), answer.size(), 0);
  };
  EXPECT_EQ(bytes_for(kSomebody), 0);
  EXPECT_GT(bytes_for(kRoot), 0);
}

// This program's network namespace has no other job.
TEST_F(OtherUsers, CannotPassOffAStatusAsThisUsers) {
  Descriptor foreign = as_user(kSomebody, [] { return listen_locally(status_socket(kRoot, 1)); }).get();
  ASSERT_TRUE(foreign);
  EXPECT_EQ(cli::survey_host().sightings.size(), 0U);
}

bool kernel_names_holders() {
  tcp::Listeners listeners = tcp::listen({IpAddress::loopback(false)}, {});
  Descriptor caller = tcp::dial(IpAddress::loopback(false), listeners.port, std::nullopt, "");
  pollfd calling{listeners.sockets.front().get(), POLLIN, 0};
  EXPECT_EQ(poll(&calling, 1, 60'000), 1);
  Descriptor taken = Descriptor::from([&] { return accept4(calling.fd, nullptr, nullptr, SOCK_CLOEXEC); });
  return bootstrap::holder_of_other_end(taken) != bootstrap::Holder::kUnknown;
}

const std::vector kBothRanks = {std::byte{0}, std::byte{1}};

auto start_rank(const LocalRendezvous& local, uid_t user, int rank, Duration limit) {
  return as_user(user, [=, &local] {
    Settings settings;
    settings.timeout = limit;
    std::array mine = {static_cast<std::byte>(rank)};
    return rendezvous(local.launch(rank, 2), settings, mine);
  });
}

// Rank 0 waits as `owner`. A rank 1 of `visitor` is turned away, and then one of the owner's takes its place.
void expect_turned_away(uid_t owner, uid_t visitor) {
  LocalRendezvous local;
  auto first = start_rank(local, owner, 0, 120s);
  // An attempt may end before rank 0 has answered it.
  testing::AssertionResult refused = testing::AssertionFailure();
  for (Time end = Clock::now() + 60s; !refused && Clock::now() < end;) {
    refused = test::fails_with([&] { start_rank(local, visitor, 1, 200ms).get(); }, Fault::kTimedOut,
                               {"another user has this port"});
    ASSERT_EQ(first.wait_for(0s), std::future_status::timeout) << "the visitor got in";
  }
  EXPECT_TRUE(refused);
  EXPECT_EQ(start_rank(local, owner, 1, 60s).get(), kBothRanks);
  EXPECT_EQ(first.get(), kBothRanks);
}

TEST_F(OtherUsers, CanNeitherJoinNorHoldARendezvousOnLoopback) {
  if (!kernel_names_holders()) GTEST_SKIP() << "this kernel does not say who holds a TCP socket";
  expect_turned_away(kRoot, kSomebody);
  expect_turned_away(kSomebody, kRoot);
}

TEST_F(OtherUsers, MeetIfTheyShareASecret) {
  sennit::test::ScopedEnvironment secret(
      sennit::test::Variables{{"SENNIT_RENDEZVOUS_SECRET", "made-up-for-this-test"}});
  LocalRendezvous local;
  auto first = start_rank(local, kRoot, 0, 60s);
  EXPECT_EQ(start_rank(local, kSomebody, 1, 60s).get(), kBothRanks);
  EXPECT_EQ(first.get(), kBothRanks);
}

}  // namespace
}  // namespace sennit::fuzz
