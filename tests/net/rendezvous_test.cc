#include "net/bootstrap/rendezvous.h"

#include <gtest/gtest.h>

#include <atomic>
#include <csignal>
#include <ctime>
#include <future>
#include <thread>

#include "base/hash.h"
#include "net/bootstrap/place.h"
#include "net/bootstrap/protocol.h"
#include "tests/support/effort.h"
#include "tests/support/fails_with.h"

namespace sennit::net {
namespace {

using namespace std::chrono_literals;
using namespace bootstrap;
using Bytes = std::vector<std::byte>;
using Outcome = std::future<Bytes>;

constexpr Duration kGenerous = 30s;

Settings limited_to(Duration limit) {
  Settings settings;
  settings.timeout = limit;
  return settings;
}

Bytes contribution(int rank, size_t bytes = 8) {
  Bytes mine(bytes);
  for (size_t at = 0; at < bytes; ++at) mine[at] = static_cast<std::byte>(rank + at % 251);
  return mine;
}

Bytes gathered(int size, size_t bytes = 8, int first = 0) {
  Bytes all;
  for (int rank = 0; rank < size; ++rank) {
    Bytes part = contribution(first + rank, bytes);
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

Outcome start(const Launch& launch, Duration limit = kGenerous, size_t bytes = 8) {
  return std::async(std::launch::async,
                    [=] { return rendezvous(launch, limited_to(limit), contribution(launch.rank, bytes)); });
}

void expect_all_fail(std::span<Outcome> ranks, Fault fault, std::initializer_list<std::string_view> phrases) {
  for (Outcome& rank : ranks) EXPECT_TRUE(test::fails_with([&] { rank.get(); }, fault, phrases));
}

void expect_all_meet(std::span<Outcome> ranks, size_t bytes = 8) {
  Bytes expected = gathered(static_cast<int>(ranks.size()), bytes);
  for (Outcome& rank : ranks) EXPECT_TRUE(rank.get() == expected);
}

Message next_message(Channel& channel) {
  for (Time deadline = Clock::now() + kGenerous; channel.open() && Clock::now() < deadline;) {
    channel.flush();
    if (std::optional<Message> message = channel.receive(kMostReason)) return *message;
    pollfd interest = channel.interest();
    if (channel.open()) await({&interest, 1}, deadline);
  }
  return {};
}

class Rendezvous : public testing::Test {
 protected:
  Place place() const { return Place::parse(local_.address(), "test"); }
  Launch rank(int number, int size) const { return local_.launch(number, size); }

  // A connection that rank 0 has greeted.
  Channel visit(bool reset_on_close = false) const {
    SocketAddress address = resolve(place()).at(0);
    for (Time deadline = Clock::now() + kGenerous; Clock::now() < deadline; std::this_thread::sleep_for(2ms)) {
      Descriptor stream = open_stream(AF_INET);
      linger abrupt{reset_on_close ? 1 : 0, 0};
      setsockopt(stream.get(), SOL_SOCKET, SO_LINGER, &abrupt, sizeof abrupt);
      if (connect(stream.get(), address.get(), address.length) != 0 && errno != EINPROGRESS) continue;
      Channel channel(std::move(stream));
      if (next_message(channel).header.kind == Kind::kGreeting) return channel;
    }
    throw std::runtime_error("rank 0 never answered");
  }

  // A rank played by the test, which returns once it has its seat.
  Channel sit(int number, int size, uint64_t caller) const {
    Channel channel = visit();
    Bytes mine = contribution(number);
    std::string content(reinterpret_cast<const char*>(mine.data()), mine.size());
    channel.send(encode(Kind::kJoin, bytes_of(Arrival{caller, 60'000, number, size}) + content, stable_hash("")));
    EXPECT_EQ(next_message(channel).header.kind, Kind::kSeated);
    return channel;
  }

  LocalRendezvous local_;
};

TEST_F(Rendezvous, GathersInRankOrderAgainAndAgainOnOnePort) {
  for (auto [size, bytes] : {std::pair<int, size_t>{1, 8}, {2, 0}, {3, kMostContribution}, {64, 131}}) {
    std::vector<Outcome> ranks;
    for (int number = size - 1; number >= 0; --number) ranks.push_back(start(rank(number, size), kGenerous, bytes));
    expect_all_meet(ranks, bytes);
  }
}

TEST_F(Rendezvous, KeepsRoundsApartUnderAStreamOfSignals) {
  struct sigaction handler {};
  struct sigaction previous {};
  handler.sa_handler = [](int) {};
  sigaction(SIGUSR1, &handler, &previous);
  constexpr int kSize = 4;
  std::atomic<int> running = kSize;
  std::vector<std::thread> ranks;
  ranks.reserve(kSize);
  for (int number = 0; number < kSize; ++number) {
    ranks.emplace_back([&, number] {
      EXPECT_NO_THROW(for (int round = 0; round < (test::full_run() ? 500 : 40); ++round) {
        EXPECT_EQ(rendezvous(rank(number, kSize), limited_to(kGenerous), contribution(round + number)),
                  gathered(kSize, 8, round));
      });
      --running;
    });
  }
  for (; running > 0; std::this_thread::sleep_for(1ms)) {
    for (std::thread& thread : ranks) pthread_kill(thread.native_handle(), SIGUSR1);
  }
  for (std::thread& thread : ranks) thread.join();
  sigaction(SIGUSR1, &previous, nullptr);
}

TEST_F(Rendezvous, WorksOverIpv6AndByTheNameLocalhost) {
  if (!listen_at({"::1", 0})) GTEST_SKIP() << "this host has no IPv6 loopback";
  for (const char* host : {"::1", "localhost"}) {
    std::string address = Place{host, place().port}.to_string();
    std::array ranks = {start({0, 2, 0, address, ""}), start({1, 2, 1, address, ""})};
    expect_all_meet(ranks);
  }
}

TEST_F(Rendezvous, ALoopbackAddressListensOnLoopbackOnly) {
  for (const char* host : {"127.0.0.1", "127.0.1.1", "localhost"}) {
    Descriptor listener = listen_at({host, 0});
    SocketAddress bound{.length = sizeof bound.storage};
    ASSERT_EQ(getsockname(listener.get(), reinterpret_cast<sockaddr*>(&bound.storage), &bound.length), 0);
    EXPECT_TRUE(IpAddress::from(bound.get()).value().is_loopback()) << host;
  }
}

TEST_F(Rendezvous, TheMostImpatientRankHasTheAbsentNamedToAll) {
  Outcome first = start(rank(0, 7));
  Channel second = sit(2, 7, 1);
  std::array ranks = {std::move(first), start(rank(6, 7), 1s)};
  expect_all_fail(ranks, Fault::kTimedOut, {"ranks 1, 3-5 of 7", local_.address(), "SENNIT_TIMEOUT"});
  EXPECT_NE(next_message(second).body.find("ranks 1, 3-5"), std::string::npos);
}

TEST_F(Rendezvous, WaitsAsleepAndNamesAnAbsentRankZero) {
  LocalRendezvous other;
  std::clock_t before = std::clock();
  std::array lonely = {start(rank(1, 2), 1500ms)};
  std::array leading = {start(other.launch(0, 3), 1500ms), start(other.launch(1, 3), 1500ms)};
  expect_all_fail(lonely, Fault::kTimedOut, {"find rank 0", local_.address(), "refused"});
  expect_all_fail(leading, Fault::kTimedOut, {"rank 2 of 3"});
  EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 4);
}

TEST_F(Rendezvous, ADuplicateRankFailsAll) {
  Outcome first = start(rank(0, 3));
  Channel original = sit(1, 3, 1);
  std::array duplicate = {start(rank(1, 3))};
  duplicate[0].wait();
  std::array rest = {std::move(first), start(rank(2, 3))};
  expect_all_fail(duplicate, Fault::kMismatch, {"two processes claim rank 1"});
  expect_all_fail(rest, Fault::kMismatch, {"two processes claim rank 1"});
  EXPECT_EQ(next_message(original).header.kind, Kind::kFailure);
}

TEST_F(Rendezvous, ASecondRankZeroFailsBoth) {
  Outcome first = start(rank(0, 2), 2s);
  visit();
  std::array ranks = {std::move(first), start(rank(0, 2))};
  expect_all_fail(ranks, Fault::kMismatch, {"two processes claim rank 0"});
}

TEST_F(Rendezvous, DifferingSizesFailAll) {
  std::array sizes = {start(rank(0, 3)), start(rank(1, 2)), start(rank(2, 3))};
  expect_all_fail(sizes, Fault::kMismatch, {"rank 1", "has 2 ranks", "says 3"});
  std::array lengths = {start(rank(0, 2)), start(rank(1, 2), kGenerous, 9)};
  expect_all_fail(lengths, Fault::kMismatch, {"rank 1", "9 bytes", "brought 8"});
}

TEST_F(Rendezvous, AnotherVersionOfTheSameJobFailsBothSides) {
  std::array ranks = {start(rank(0, 2), 2s)};
  Channel newer = visit();
  newer.send(std::make_shared<std::string>(bytes_of(Header{kMagic, kVersion + 1, Kind::kJoin, stable_hash(""), 0})));
  EXPECT_EQ(decode_failure(next_message(newer).body).fault(), Fault::kMismatch);
  expect_all_fail(ranks, Fault::kMismatch, {"version 2", "version 1"});
}

TEST_F(Rendezvous, AWithdrawalReachesAllAndTheNextRoundIsClean) {
  for (int quitter : {0, 2}) {
    auto live = [&](int number) {
      Launch launch = rank(number, 3);
      auto attempt = [&] { return rendezvous(launch, limited_to(kGenerous), contribution(number)); };
      if (number == 1) std::this_thread::sleep_for(200ms);
      if (number == quitter) {
        withdraw(launch, limited_to(kGenerous), "bad\nsetting");
      } else {
        EXPECT_TRUE(test::fails_with(attempt, Fault::kPeerLost, {text("rank {} cannot start: bad\\x0aset", quitter)}));
      }
      return attempt();
    };
    std::vector<Outcome> ranks;
    for (int number : {0, 1, 2}) ranks.push_back(std::async(std::launch::async, live, number));
    expect_all_meet(ranks);
  }
}

TEST_F(Rendezvous, ARankMayDialAgainOrBeRestarted) {
  Outcome first = start(rank(0, 4));
  Channel stale = sit(1, 4, 1);
  Channel fresh = sit(1, 4, 1);
  sit(2, 4, 2);
  visit();
  std::array ranks = {std::move(first), start(rank(2, 4)), start(rank(3, 4))};
  for (Outcome& outcome : ranks) EXPECT_EQ(outcome.get(), gathered(4));
  EXPECT_EQ(next_message(fresh).header.kind, Kind::kResult);
}

TEST_F(Rendezvous, StrangersChangeNothing) {
  Outcome first = start(rank(0, 2));
  std::vector<Channel> silent;
  for (int count = 0; count < 100; ++count) {
    silent.push_back(visit());
    visit(true);
  }
  uint64_t job = stable_hash("");
  for (const std::string& noise :
       {std::string(100, 'x'), std::string("sennit"), bytes_of(Header{kMagic, kVersion, Kind::kJoin, job, UINT64_MAX}),
        bytes_of(Header{kMagic, kVersion + 1, Kind::kJoin, job + 1, 0}), *encode(Kind::kJoin, "short", job),
        *encode(Kind::kJoin, bytes_of(Arrival{1, 0, -1, 2}), job),
        *encode(Kind::kResult, bytes_of(Arrival{1, 0, 1, 2}), job)}) {
    silent.emplace_back(visit()).send(std::make_shared<std::string>(noise));
  }
  std::array other_job = {start({1, 2, 1, local_.address(), "other"}, 1s)};
  expect_all_fail(other_job, Fault::kTimedOut, {"another job"});
  std::array ranks = {std::move(first), start(rank(1, 2))};
  expect_all_meet(ranks);
}

TEST_F(Rendezvous, MovesOnFromATakenPortOnlyIfItMay) {
  Descriptor squatter = listen_at(place());
  std::array stuck = {start(rank(0, 2), 300ms)};
  expect_all_fail(stuck, Fault::kSystem, {local_.address(), "in use", "SENNIT_RENDEZVOUS"});
  LocalRendezvous spare;
  std::array ranks = {start({0, 2, 0, local_.address(), "", {spare.address()}}),
                      start({1, 2, 1, local_.address(), "", {spare.address()}})};
  expect_all_meet(ranks);
}

TEST_F(Rendezvous, RefusesImpossibleArguments) {
  std::array ranks = {start(rank(2, 2)), start(rank(-1, 2)), start(rank(0, 0)), start({0, 2, 0, "nowhere", ""}),
                      start(rank(0, 2), kGenerous, kMostContribution + 1)};
  expect_all_fail(ranks, Fault::kInvalidArgument, {});
}

}  // namespace
}  // namespace sennit::net
