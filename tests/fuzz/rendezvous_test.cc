// Each side of the rendezvous meets mutated messages, and after them the genuine ones.
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <future>

#include "net/bootstrap/roles.h"
#include "net/progress/poller.h"
#include "net/tcp/sockets.h"
#include "tests/fuzz/campaign.h"

namespace sennit::fuzz {
namespace {

using namespace net::bootstrap;
using namespace std::chrono_literals;

constexpr uint64_t kJob = 0x1234;
constexpr int kRanks = 3;
const std::string kAll = "rank 0..rank 1..rank 2..";
constexpr size_t kBytesEach = 8;

Request request_of(int rank, Duration limit) {
  Time now = Clock::now();
  Arrival arrival{100U + rank, 60'000, rank, kRanks};
  return {Kind::kJoin, kJob, arrival, kAll.substr(kBytesEach * rank, kBytesEach), now, now + limit};
}

std::string joining(int rank, Kind kind = Kind::kJoin) {
  Request request = request_of(rank, {});
  return *encode(kind, bytes_of(request.arrival) + request.content, kJob);
}

void send_all(const Descriptor& stream, const std::string& bytes) {
  EXPECT_EQ(send(stream.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
}

// A listener whose callers have all spoken before anybody accepts them.
class Queue {
 public:
  Queue() {
    // A bare family makes the kernel choose a name.
    if (bind(listener.get(), address(), sizeof address_.sun_family) != 0 || listen(listener.get(), 16) != 0 ||
        getsockname(listener.get(), address(), &length_) != 0) {
      fail_system("listen");
    }
  }

  const Descriptor& add(const std::string& bytes) {
    const Descriptor& caller = callers_.emplace_back(new_socket());
    if (connect(caller.get(), address(), length_) != 0) fail_system("connect");
    send_all(caller, bytes);
    return caller;
  }

  Descriptor listener = new_socket();

 private:
  static Descriptor new_socket() {
    return Descriptor::from([] { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  }
  sockaddr* address() { return reinterpret_cast<sockaddr*>(&address_); }

  sockaddr_un address_{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t length_ = sizeof address_;
  std::deque<Descriptor> callers_;
};

std::string answer_to(const Descriptor& caller) {
  std::string answer(8192, '\0');
  answer.resize(std::max<ssize_t>(recv(caller.get(), answer.data(), answer.size(), 0), 0));
  return answer;
}

TEST(RendezvousMessages, RankZeroGathersOrFailsWithAReason) {
  run_campaign(300, {"gathered", "refused", "other job"}, [](Dice& dice) {
    std::string mutated = joining(1, dice.one_in(4) ? Kind::kWithdraw : Kind::kJoin);
    dice.mutate(mutated);
    Queue queue;
    const Descriptor& visitor = queue.add(mutated);
    for (int rank = 1; rank < kRanks; ++rank) queue.add(joining(rank));
    // A failed rank 0 waits for the ranks that it has not told, so the limit is short. To reach it is no fault.
    bool of_the_job = read_plain<Header>(mutated).job == kJob;
    try {
      std::string all = serve(request_of(0, of_the_job ? 20ms : 60s), {"localhost", 1}, std::move(queue.listener));
      EXPECT_EQ(all.size(), kAll.size());
      if (!of_the_job) {
        EXPECT_EQ(all, kAll);
      }
      reach("gathered");
    } catch (const Error& error) {
      EXPECT_TRUE(of_the_job) << "another job caused: " << error.what();
      EXPECT_PRED1(is_printable, error.what());
      if (error.fault() != Fault::kTimedOut) reach("refused");
    }
    if (of_the_job) return;
    std::string answer = answer_to(visitor);
    EXPECT_EQ(answer.find("rank"), std::string::npos) << "another job was told something";
    if (answer.ends_with(*encode(Kind::kOtherJob))) reach("other job");
  });
}

// Gives the first caller one answer and all later ones another, until `stop` is readable.
void play_rank_zero(const Descriptor& listener, const Descriptor& stop, const std::string& first,
                    const std::string& later) {
  std::vector<Descriptor> callers;
  std::array<pollfd, 2> interests = {{{listener.get(), POLLIN, 0}, {stop.get(), POLLIN, 0}}};
  while (poll(interests.data(), interests.size(), -1) < 0 || interests[1].revents == 0) {
    Descriptor caller = Descriptor::from([&] { return accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC); });
    if (!caller) continue;
    send_all(caller, callers.empty() ? first : later);
    shutdown(caller.get(), SHUT_WR);
    callers.push_back(std::move(caller));
  }
}

TEST(RendezvousMessages, ARankGetsAWholeResultOrAReason) {
  const std::string seated = *encode(Kind::kGreeting) + *encode(Kind::kSeated);
  const std::string success = seated + *encode(Kind::kResult, kAll);
  const std::string failure = seated + *encode_failure({Fault::kMismatch, "two processes claim rank 1"});
  run_campaign(200, {"dialled again", "changed result", "failure passed on"}, [&](Dice& dice) {
    bool fails = dice.one_in(2);
    std::string mutated = fails ? failure : success;
    dice.mutate(mutated);
    net::tcp::Listeners listeners = net::tcp::listen({net::IpAddress::loopback(false)}, {});
    Descriptor stop = net::new_event_descriptor();
    auto rank_zero =
        std::async(std::launch::async, [&] { play_rank_zero(listeners.sockets[0], stop, mutated, success); });
    std::string obstacle;
    try {
      Place place{"127.0.0.1", listeners.port};
      std::string all = join(request_of(1, 60s), {&place, 1}, obstacle).value_or("");
      EXPECT_EQ(all.size(), kAll.size()) << obstacle;
      if (all != kAll) reach("changed result");
      if (fails) reach("dialled again");
    } catch (const Error& error) {
      EXPECT_EQ(printable(error.what()), error.what());
      EXPECT_TRUE(error.fault() >= Fault::kInvalidArgument && error.fault() <= Fault::kInternal);
      reach("failure passed on");
    }
    eventfd_write(stop.get(), 1);
  });
}

}  // namespace
}  // namespace sennit::fuzz
