// How links come up, survive broken streams, keep strangers out and end.
#include <gmock/gmock.h>
#include <netinet/in.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>

#include "net/connect/handshake.h"
#include "net/tcp/sockets.h"
#include "tests/net/stations.h"
#include "tests/support/effort.h"

namespace sennit::net::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kEveryStream = SIZE_MAX;

// The accepted ends of the pair's TCP streams. The caller holds both locks.
std::vector<int> streams_of(const Pair& pair) {
  std::vector<int> streams;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    int number = std::stoi(entry.path().filename());
    sockaddr_in address{};
    socklen_t length = sizeof address;
    if (getsockname(number, reinterpret_cast<sockaddr*>(&address), &length) != 0 || !tcp::peer_address(number))
      continue;
    uint16_t port = ntohs(address.sin_port);
    if (port == pair.a->endpoint->card().port || port == pair.b->endpoint->card().port) streams.push_back(number);
  }
  return streams;
}

size_t count_streams(const Pair& pair) {
  auto first = pair.a->endpoint->lock();
  auto second = pair.b->endpoint->lock();
  return streams_of(pair).size();
}

bool comes_to_have_streams(const Pair& pair, size_t count) {
  for (int i = 0; i < 3000 && count_streams(pair) != count; ++i) usleep(10'000);
  pair.pause();  // for their handshakes
  return count_streams(pair) == count;
}

// Resets streams, which loses whatever their buffers hold.
bool cut_streams(const Pair& pair, std::mt19937& random, size_t count) {
  auto first = pair.a->endpoint->lock();
  auto second = pair.b->endpoint->lock();
  std::vector<int> streams = streams_of(pair);
  if (count == kEveryStream) count = streams.size();
  sockaddr nowhere{.sa_family = AF_UNSPEC, .sa_data = {}};
  std::ranges::shuffle(streams, random);
  return streams.size() >= count && std::ranges::all_of(std::span(streams).first(count), [&](int stream) {
           return connect(stream, &nowhere, sizeof nowhere) == 0;
         });
}

Descriptor call(const Card& card) {
  Descriptor socket = tcp::dial(IpAddress::loopback(false), card.port, std::nullopt, "");
  pollfd connected{socket.get(), POLLOUT, 0};
  EXPECT_EQ(poll(&connected, 1, 30'000), 1);
  return socket;
}

int threads_named(const std::string& wanted) {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::getline(std::ifstream(task.path() / "comm"), name);
    count += static_cast<int>(name == wanted);
  }
  return count;
}

TEST(Connection, IsMadeOnFirstUseAndOnlyOnceWhenBothEndsDial) {
  for (int round = 0; round < 20; ++round) {
    Pair pair(loopback_settings(TransportChoice::kTcp));
    EXPECT_EQ(count_streams(pair), 0U);
    std::jthread other([&] { pair.b->send(2, 8); });
    pair.a->send(1, 8);
    other.join();
    ASSERT_TRUE(pair.b->gets(pair.b->receive(1, 8), 8));
    ASSERT_TRUE(pair.a->gets(pair.a->receive(2, 8), 8));
    if (round == 0) pair.pause();
    for (int i = 0; i < 3000 && count_streams(pair) != 1; ++i) usleep(10'000);
    EXPECT_EQ(count_streams(pair), 1U);
  }
}

TEST(Connection, BulkTrafficBringsMoreStreamsAndThreads) {
  Settings settings = loopback_settings(TransportChoice::kTcp);
  settings.tcp_streams = 4;
  settings.threads = 2;
  Pair pair(settings);
  pair.a->send(1, 8);
  ASSERT_TRUE(pair.b->gets(pair.b->receive(1, 8), 8));
  pair.pause();
  EXPECT_EQ(count_streams(pair), 1U);
  EXPECT_EQ(threads_named("sennit-crew"), 0);

  pair.warm_up();
  pair.a->send(2, 16 * kMiB);
  ASSERT_TRUE(pair.b->gets(pair.b->receive(2, 16 * kMiB), 16 * kMiB));
  EXPECT_EQ(count_streams(pair), 4U);
  EXPECT_GE(threads_named("sennit-crew"), 1);
}

TEST(Connection, BrokenStreamsLoseNothingAndDoubleNothing) {
  for (int streams : {1, 3}) {
    Settings settings = loopback_settings(TransportChoice::kTcp);
    settings.tcp_streams = streams;
    Pair pair(settings);
    pair.warm_up();
    std::mt19937 random(streams);
    int cuts = 0;
    const int rounds = sennit::test::full_run() ? 100 : 15;
    for (uint32_t id = 0; cuts < rounds;) {
      std::vector<std::tuple<Station*, Tracked<Receive>*, size_t>> expected;
      for (int i = 0; i < 12; ++i, ++id) {
        auto [from, to] = id % 2 == 0 ? std::pair(&*pair.a, &*pair.b) : std::pair(&*pair.b, &*pair.a);
        size_t size = random() % (size_t{2} << (random() % 21));
        expected.emplace_back(to, &to->receive(id, size), size);
        from->send(id, size);
        if (random() % 6 == 0) cuts += static_cast<int>(cut_streams(pair, random, 1));
      }
      for (auto [to, receive, size] : expected) ASSERT_TRUE(to->gets(*receive, size));
    }
    pair.pause();
    EXPECT_TRUE(pair.a->eventually([&] { return pair.a->unmatched == 0; }));
    EXPECT_TRUE(pair.b->eventually([&] { return pair.b->unmatched == 0; }));
  }
}

TEST(Connection, LostStreamsAreReplaced) {
  Settings settings = loopback_settings(TransportChoice::kTcp);
  settings.tcp_streams = 3;
  Pair pair(settings);
  pair.warm_up();
  std::mt19937 random(1);
  for (uint32_t lost : {2, 1}) {
    ASSERT_TRUE(comes_to_have_streams(pair, 3));
    ASSERT_TRUE(cut_streams(pair, random, lost));
    pair.a->send(lost, 8 * kMiB);
    EXPECT_TRUE(pair.b->gets(pair.b->receive(lost, 8 * kMiB), 8 * kMiB));
  }
  EXPECT_TRUE(comes_to_have_streams(pair, 3));
}

TEST(Connection, AllStreamsComeBackWhenBothEndsDialAgain) {
  Settings settings = loopback_settings(TransportChoice::kTcp);
  settings.tcp_streams = 3;
  Pair pair(settings);
  pair.warm_up();
  std::mt19937 random(1);
  for (uint32_t round = 1; round <= (sennit::test::full_run() ? 20U : 6U); ++round) {
    for (int i = 0; i < 3000 && count_streams(pair) < 3; ++i) usleep(10'000);
    pair.pause();
    // A dial that comes too late to count as crossed adds a stream, and at worst both ends add theirs.
    size_t streams = count_streams(pair);
    ASSERT_THAT(streams, AllOf(testing::Ge(3U), testing::Le(7U))) << "before round " << round;
    auto& at_a = pair.a->receive(round, 8 * kMiB);
    auto& at_b = pair.b->receive(round, 8 * kMiB);
    ASSERT_TRUE(cut_streams(pair, random, kEveryStream));
    pair.a->send(round, 8 * kMiB);
    pair.b->send(round, 8 * kMiB);
    ASSERT_TRUE(pair.a->gets(at_a, 8 * kMiB));
    ASSERT_TRUE(pair.b->gets(at_b, 8 * kMiB));
  }
}

TEST(Connection, TwoStreamsThatBreakTogetherAreBothFenced) {
  Settings settings = loopback_settings(TransportChoice::kTcp);
  settings.tcp_streams = 3;
  for (unsigned seed = 0; seed < (sennit::test::full_run() ? 20 : 3); ++seed) {
    Pair pair(settings);
    pair.warm_up();
    std::mt19937 random(seed);
    auto& at_a = pair.a->receive(1, 8 * kMiB);
    auto& at_b = pair.b->receive(2, 8 * kMiB);
    pair.b->send(1, 8 * kMiB);
    pair.a->send(2, 8 * kMiB);
    ASSERT_TRUE(cut_streams(pair, random, 2));
    EXPECT_TRUE(pair.a->gets(at_a, 8 * kMiB));
    EXPECT_TRUE(pair.b->gets(at_b, 8 * kMiB));
  }
}

TEST(Connection, APauseOfThePeerCostsNoStream) {
  Settings settings = loopback_settings(TransportChoice::kTcp);
  settings.tcp_streams = 4;
  settings.timeout = std::chrono::seconds(2);
  Pair pair(settings);
  pair.warm_up();
  {
    auto stopped = pair.b->endpoint->lock();
    std::this_thread::sleep_for(std::chrono::milliseconds(2200));
  }
  pair.b->send(1, 8);
  pair.pause(8);
  EXPECT_EQ(count_streams(pair), 4U);
}

TEST(Connection, AMessageOutlivesASenderThatItsReceiverHadNeverUsed) {
  for (TransportChoice transport : {TransportChoice::kTcp, TransportChoice::kShm}) {
    Station receiver(loopback_settings(transport));
    auto sender = std::make_unique<Station>(loopback_settings(transport));
    Contact gone{sender->endpoint->card(), sender->number};
    sender->meet(receiver);
    ASSERT_TRUE(sender->succeeds(sender->send(1, 100)));
    sender.reset();
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    receiver.meet(gone.card, gone.mailbox);
    EXPECT_TRUE(receiver.gets(receiver.receive(1, 100), 100));
  }
}

TEST(Connection, StrangersNeitherFailNorBlockIt) {
  Pair pair(loopback_settings(TransportChoice::kTcp));
  std::vector<Descriptor> silent;
  for (unsigned i = 0; i < 300; ++i) {
    Descriptor stranger = call((i % 2 == 0 ? pair.a : pair.b)->endpoint->card());
    std::vector<std::byte> noise = pattern(size_t{i} * 7, i);
    if (i % 3 != 0) send(stranger.get(), noise.data(), noise.size(), MSG_NOSIGNAL);
    linger reset{1, 0};
    setsockopt(stranger.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    if (i % 5 < 3) silent.push_back(std::move(stranger));
  }
  pair.a->send(1, kMiB);
  EXPECT_TRUE(pair.b->gets(pair.b->receive(1, kMiB), kMiB));
}

TEST(Connection, NeedsTheSecret) {
  for (TransportChoice transport : {TransportChoice::kTcp, TransportChoice::kShm}) {
    Settings settings = loopback_settings(transport);
    settings.timeout = std::chrono::seconds(1);
    Station insider(settings);
    Station outsider(settings);
    Card card = insider.endpoint->card();
    card.secret[1] ^= 1;
    outsider.meet(card, insider.number);
    EXPECT_EQ(outsider.failure_of(outsider.send(1, 8)).error.fault(), Fault::kPeerLost);
    auto lock = insider.endpoint->lock();
    EXPECT_EQ(insider.unmatched, 0);
  }
}

TEST(Connection, APeerThatIsNotThereIsNamedByItsAddress) {
  Settings settings = loopback_settings(TransportChoice::kTcp);
  Card gone = Station(settings).endpoint->card();
  Station station(settings);
  station.meet(gone, 1);
  EXPECT_THAT(station.failure_of(station.receive(1, 8)).error.what(),
              AllOf(HasSubstr(text("127.0.0.1:{}", gone.port)), HasSubstr("SENNIT_PORT_RANGE")));
}

TEST(Connection, TransportsWithNothingInCommonNameTheSetting) {
  Station tcp_only(loopback_settings(TransportChoice::kTcp));
  Station shm_only(loopback_settings(TransportChoice::kShm));
  tcp_only.meet(shm_only);
  EXPECT_THAT(tcp_only.failure_of(tcp_only.send(1, 8)).error.what(), HasSubstr("SENNIT_TRANSPORT"));
}

TEST(Connection, DifferentHostIdsMeanTcp) {
  Settings settings = loopback_settings(TransportChoice::kAuto);
  Station one(settings);
  settings.host_id = "another";
  Station other(settings);
  one.meet(other);
  ASSERT_TRUE(one.succeeds(one.send(1, 8)));
  auto lock = one.endpoint->lock();
  EXPECT_THAT(one.endpoint->describe(*one.link), HasSubstr("tcp"));
}

TEST(Connection, AFullPortRangeIsNamed) {
  Settings settings = loopback_settings(TransportChoice::kTcp);
  Station first(settings);
  settings.ports = {first.endpoint->card().port, first.endpoint->card().port};
  EXPECT_THAT([&] { Station second(settings); }, testing::ThrowsMessage<Error>(HasSubstr("SENNIT_PORT_RANGE")));
}

TEST(Heartbeats, ASilentPeerIsLostButALateOneIsNot) {
  for (TransportChoice transport : {TransportChoice::kTcp, TransportChoice::kShm}) {
    Settings settings = loopback_settings(transport);
    settings.timeout = std::chrono::seconds(1);
    Pair pair(settings);
    auto& late = pair.a->receive(1, 8);
    std::this_thread::sleep_for(std::chrono::milliseconds(1600));
    pair.b->send(1, 8);
    EXPECT_TRUE(pair.a->gets(late, 8));

    auto& never = pair.a->receive(2, 8);
    Failure failure{Error(Fault::kInternal, ""), {}};
    {
      // Holding its lock stops the peer as a signal would.
      auto stopped = pair.b->endpoint->lock();
      std::jthread([&] { failure = pair.a->failure_of(never); }).join();
    }
    EXPECT_THAT(failure.error.what(), AllOf(HasSubstr("no heartbeat for 1 s"), HasSubstr(std::to_string(getpid()))));

    // Both ends can start afresh.
    Station again_a(pair.a->endpoint);
    Station again_b(pair.b->endpoint);
    EXPECT_EQ(pair.b->failure_of(pair.b->receive(3, 8)).error.fault(), Fault::kPeerLost);
    again_a.meet(again_b);
    again_b.meet(again_a);
    again_a.send(4, kMiB);
    EXPECT_TRUE(again_b.gets(again_b.receive(4, kMiB), kMiB));
  }
}

// A peer that holds the secret but sends nonsense.
Descriptor introduce_by_hand(const Card& target, const Card& mine) {
  Descriptor socket = call(target);
  auto read = [&](void* into, size_t size) {
    pollfd readable{socket.get(), POLLIN, 0};
    ASSERT_EQ(poll(&readable, 1, 30'000), 1);
    ASSERT_EQ(recv(socket.get(), into, size, 0), static_cast<ssize_t>(size));
  };
  Challenge challenge;
  read(&challenge, sizeof challenge);
  SealedGreeting greeting = seal({Verdict::kHello, 77, 0, {5, 1 << 20, std::chrono::seconds(1), "x\ny"}, mine},
                                 target.secret, challenge.nonce);
  send(socket.get(), greeting.data(), greeting.size(), MSG_NOSIGNAL);
  read(greeting.data(), greeting.size());
  return socket;
}

TEST(Frames, DamagedOnesEndTheLinkAndTouchNothing) {
  const Header good{.kind = Kind::kData, .length = 8, .number = 1, .to = 1, .from = 1, .sequence = 1, .total = 8};
  const std::vector<void (*)(Header&)> damages = {
      [](Header& h) { h.kind = static_cast<Kind>(99); },
      [](Header& h) { h.offset = 1; },
      [](Header& h) { h.offset = ~uint64_t{3}; },
      [](Header& h) { h.total = h.length = 1U << 30; },
      [](Header& h) { h.number = 2; },
      [](Header& h) { h.ack = 1000; },
      [](Header& h) { h.flags = kEager, h.total = 16; },
      [](Header& h) { h.kind = Kind::kNotice, h.length = kMaxNoticeBytes + 1; },
  };
  for (auto damage : damages) {
    Station station(loopback_settings(TransportChoice::kTcp));
    Card mine{
        .id = 9, .secret = {1, 2}, .machine_id = 3, .host_id = 3, .port = 1, .shares_memory = false, .routes = {}};
    Descriptor socket = introduce_by_hand(station.endpoint->card(), mine);
    station.meet(mine, 1);
    auto& receive = station.receive(1, 16);
    std::array<Header, 2> frame = {good, good};
    damage(frame[0]);
    send(socket.get(), frame.data(), sizeof(Header) + 8, MSG_NOSIGNAL);
    EXPECT_THAT(station.failure_of(receive).error.what(), AllOf(HasSubstr("damaged frame"), HasSubstr("x\\x0ay")));
    EXPECT_EQ(receive.bytes, std::vector(16 + 64, Station::kUntouched));
  }
}

}  // namespace
}  // namespace sennit::net::test
