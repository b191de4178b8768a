// Several ranks in one process, over the engine that they share.
#include <gtest/gtest.h>

#include <cstdlib>
#include <future>
#include <thread>

#include "plugin/collnet_session.h"
#include "plugin/env.h"
#include "plugin/net_session.h"

namespace sennit::plugin {
namespace {

using Handle = std::array<std::byte, abi::kHandleBytes>;

template <class Attempt>
auto eventually(Attempt attempt) {
  for (Time deadline = Clock::now() + std::chrono::seconds(60); Clock::now() < deadline; std::this_thread::yield()) {
    if (auto result = attempt()) return result;
  }
  throw std::runtime_error("still waiting at the deadline");
}

size_t finish(Request* request) {
  return eventually([&] { return request->test(); }).value_or(0);
}

template <class Body>
std::string error_of(Body body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

class Sessions : public testing::Test {
 protected:
  Sessions() {
    set("NCCL_SOCKET_IFNAME", "lo");
    set("NCCL_IB_DISABLE", "1");
  }
  ~Sessions() override {
    for (const char* name : names_) unsetenv(name);
  }

  void set(const char* name, const char* value) {
    names_.push_back(name);
    setenv(name, value, 1);
  }

  static std::pair<Sender*, Receiver*> connect(NetSession& from, NetSession& to) {
    Handle handle{};
    NetListener* listener = to.listen(0, handle);
    Sender* sender = eventually([&] { return from.connect(0, handle, from.traffic_class()); });
    Receiver* receiver = eventually([&] { return listener->accept(); });
    to.close(listener);
    return {sender, receiver};
  }

 private:
  std::vector<const char*> names_;
};

TEST_F(Sessions, ShareOneEngineUntilTheLastEndsAndThenReadTheSettingsAgain) {
  auto net = std::make_unique<NetSession>(1, 0);
  auto collnet = std::make_unique<CollNetSession>(1);
  Handle first{};
  Handle second{};
  net->listen(0, first);
  collnet->listen(0, second);
  EXPECT_EQ(net::decode_contact(first).card.id,
            net::decode_contact(std::span(second).first(net::kContactBytes)).card.id);

  std::weak_ptr<Engine> engine = Runtime::current()->engine(0, abi::kUnset);
  set("SENNIT_NCCL_DEVICES", "3");
  net.reset();
  EXPECT_FALSE(engine.expired());
  EXPECT_EQ(Runtime::start()->device_count(), 1);
  collnet.reset();
  EXPECT_TRUE(engine.expired());
  EXPECT_EQ(Runtime::start()->device_count(), 3);
}

TEST_F(Sessions, WithoutAContextLeaveTheEngineToTheirResources) {
  Runtime::start();
  NetSession session;
  Handle handle{};
  NetListener* listener = session.listen(0, handle);
  std::weak_ptr<Engine> engine = Runtime::current()->engine(0, abi::kUnset);
  EXPECT_FALSE(engine.expired());
  session.close(listener);
  EXPECT_TRUE(engine.expired());
}

TEST_F(Sessions, KeepACommunicatorsClassForCollNetWhileAnyOfItsRanksLives) {
  NetSession other(8, 0);
  auto first = std::make_unique<NetSession>(7, 5);
  auto second = std::make_unique<NetSession>(7, 5);
  first.reset();
  EXPECT_EQ(Runtime::current()->traffic_class(7), 5);
  EXPECT_EQ(Runtime::current()->traffic_class(8), 0);
  second.reset();
  EXPECT_EQ(Runtime::current()->traffic_class(7), abi::kUnset);
}

TEST_F(Sessions, OfAHigherClassOvertakeWhatWasPostedBefore) {
  constexpr size_t kBytes = size_t{4} << 20;
  std::vector<std::byte> input(kBytes);
  std::vector<std::byte> output(kBytes * (abi::kMaxRequests + 1));
  NetSession bulk(1, 0);
  NetSession urgent(2, 3);
  auto [bulk_sender, bulk_receiver] = connect(bulk, bulk);
  auto [urgent_sender, urgent_receiver] = connect(urgent, urgent);

  // If this thread is held up, the bulk may be through before anything can overtake it.
  int most_overtaken = 0;
  for (int round = 0; round < 20 && most_overtaken < abi::kMaxRequests / 2; ++round) {
    std::vector<Request*> receives;
    std::vector<Request*> rest;
    receives.reserve(abi::kMaxRequests);
    rest.reserve(abi::kMaxRequests + 1);
    for (int i = 0; i < abi::kMaxRequests; ++i) {
      receives.push_back(bulk_receiver->receive(&output[(i + 1) * kBytes], kBytes, nullptr, true));
    }
    Request* awaited = urgent_receiver->receive(output.data(), kBytes, nullptr, true);
    for (int i = 0; i < abi::kMaxRequests; ++i) rest.push_back(bulk_sender->send(input.data(), kBytes, nullptr));
    rest.push_back(urgent_sender->send(input.data(), kBytes, nullptr));
    finish(awaited);

    net::Endpoint::Lock still = Runtime::current()->engine(0, abi::kUnset)->endpoint().lock();
    auto count = std::async(std::launch::async, [&] {
      return std::erase_if(receives, [](Request* request) { return request->test().has_value(); });
    });
    most_overtaken = std::max(most_overtaken, abi::kMaxRequests - static_cast<int>(count.get()));
    still.unlock();
    for (Request* request : receives) finish(request);
    for (Request* request : rest) finish(request);
  }
  EXPECT_GE(most_overtaken, abi::kMaxRequests / 2);
}

TEST_F(Sessions, FailToConnectToAListenerThatIsClosedOrTaken) {
  NetSession session(1, 0);
  Handle handle{};
  auto call = [&] { eventually([&] { return session.connect(0, handle, 0); }); };
  session.close(session.listen(0, handle));
  EXPECT_THROW(call(), Error);

  session.listen(0, handle);
  call();
  EXPECT_NE(error_of(call).find("has a connection already"), std::string::npos);
}

TEST_F(Sessions, WaitForALatePeerOnlyAsLongAsTheUserAllows) {
  set("SENNIT_TIMEOUT", "2");
  std::array<std::byte, 8> buffer{};
  NetSession session(1, 0);
  Request* request = connect(session, session).second->receive(buffer.data(), buffer.size(), nullptr, true);
  std::string error = error_of([&] { finish(request); });
  EXPECT_NE(error.find("SENNIT_TIMEOUT"), std::string::npos) << error;
}

TEST_F(Sessions, TrustNcclsMarkOnlyIfNothingCanHaveSwitchedItOff) {
  EXPECT_TRUE(nccl_marks_watched_receives());
  set("NCCL_ENV_PLUGIN", "other");
  EXPECT_FALSE(nccl_marks_watched_receives());
  set("NCCL_ENV_PLUGIN", "none");
  EXPECT_TRUE(nccl_marks_watched_receives());
  set("NCCL_NET_OPTIONAL_RECV_COMPLETION", "0");
  EXPECT_FALSE(nccl_marks_watched_receives());
}

// Each head position has a group of its own, with one member per node, and all of them run at once.
TEST_F(Sessions, ServeSeveralHeadsOnOneHost) {
  constexpr int kHeads = 4;
  constexpr int kNodes = 3;
  constexpr size_t kCount = 65537;
  set("SENNIT_NCCL_DEVICES", "4");
  std::array<std::array<Handle, kNodes>, kHeads> handles{};
  std::deque<CollNetSession> sessions;
  std::vector<CollNetListener*> listeners;
  for (int head = 0; head < kHeads; ++head) {
    for (Handle& handle : handles[head]) listeners.push_back(sessions.emplace_back(1).listen(head, handle));
  }

  std::array<std::vector<int32_t>, size_t{kHeads} * kNodes> buffers;
  auto run = [&](int rank) {
    int head = rank / kNodes;
    int node = rank % kNodes;
    std::vector<void*> peers;
    for (Handle& handle : handles[head]) peers.push_back(handle.data());
    Member* member = sessions[rank].connect(*listeners[rank], peers, node);
    buffers[rank].assign(kCount, 100 * head + node);
    Operand buffer{buffers[rank].data()};
    finish(member->all_reduce(buffer, buffer, kCount, DataType::kInt32, ReduceOp::kSum));
  };
  std::vector<std::future<void>> ranks;
  ranks.reserve(buffers.size());
  for (int rank = 0; rank < kHeads * kNodes; ++rank) ranks.push_back(std::async(std::launch::async, run, rank));
  for (int rank = 0; rank < kHeads * kNodes; ++rank) {
    ranks[rank].get();
    EXPECT_EQ(buffers[rank], std::vector<int32_t>(kCount, 300 * (rank / kNodes) + 3)) << rank;
  }
}

TEST_F(Sessions, FailCollNetEverywhereWithoutWaitingIfOneCannotListen) {
  CollNetSession session(1);
  std::array<Handle, 2> handles{};
  std::array listeners = {session.listen(0, handles[0]), session.listen(99, handles[1])};
  std::array<void*, 2> peers = {handles[0].data(), handles[1].data()};
  for (int rank = 0; rank < 2; ++rank) {
    std::string error = error_of([&] { session.connect(*listeners[rank], peers, rank); });
    EXPECT_NE(error.find("rank 1"), std::string::npos) << error;
  }
}

}  // namespace
}  // namespace sennit::plugin
