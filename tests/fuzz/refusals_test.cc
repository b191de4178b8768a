// What a link makes of frames that are well formed, and yet cannot be true.
#include <gtest/gtest.h>
#include <sys/socket.h>

#include <cstring>

#include "net/tcp/rail.h"
#include "tests/fake_verbs/control.h"
#include "tests/fuzz/wires.h"
#include "tests/support/socket_pair.h"

namespace sennit::fuzz {
namespace {

using net::Header;
using net::Kind;

testing::AssertionResult failed_for(const net::Link& link, std::string_view reason) {
  std::string_view what = link.failure() != nullptr ? link.failure()->what() : "the link is sound";
  return what.find(reason) != what.npos ? testing::AssertionSuccess() : testing::AssertionFailure() << what;
}

// A link with two streams, into which the test writes.
class Refusals : public testing::Test {
 protected:
  Refusals() {
    for (size_t stream = 0; stream < streams_.size(); ++stream) {
      auto [near, far] = sennit::test::socket_pair();
      int little = 16 << 10;
      setsockopt(near.get(), SOL_SOCKET, SO_SNDBUF, &little, sizeof little);
      end_.adopt(net::tcp::make_rail(poller_, std::move(near)), stream + 1);
      streams_[stream] = std::move(far);
    }
  }

  // The first frame of a stream, about message 1.
  static Header frame(Kind kind, uint32_t length, uint64_t total) {
    Header header = Header::about(kind, {LinkEnd::kMailbox, LinkEnd::kMailbox, 1}, {}, total);
    header.length = length;
    header.number = 1;
    return header;
  }

  void write(size_t stream, const std::string& bytes) {
    ASSERT_EQ(send(streams_[stream].get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), std::ssize(bytes));
    do end_.settle();
    while (poller_.poll(true));
  }
  void write(size_t stream, const Header& header, const std::string& payload) {
    write(stream, std::string(reinterpret_cast<const char*>(&header), sizeof header) + payload);
  }

  net::Poller poller_{1, -1};
  Machine machine_{poller_};
  std::array<Descriptor, 2> streams_;
  LinkEnd end_{machine_, 1, 2, false};
};

// The loan fails the test if it is written after its end.
TEST_F(Refusals, AFrameThatCameTwiceIsNotWrittenAfterItsReceiveHasEnded) {
  auto& receive = end_.new_receive(1, 100);
  end_.link->post(receive);
  write(0, frame(Kind::kData, 100, 100), std::string(10, 1));
  write(1, frame(Kind::kData, 100, 100), std::string(100, 1));
  EXPECT_TRUE(receive.intact);
  write(0, std::string(90, 1));
}

TEST_F(Refusals, FramesOfOneMessageMustAgreeOnItsSize) {
  auto& receive = end_.new_receive(1, 100);
  end_.link->post(receive);
  Header last = frame(Kind::kData, 10, 100);
  last.offset = 90;
  write(0, last, std::string(10, 1));
  write(1, frame(Kind::kData, 10, 20), std::string(10, 1));
  EXPECT_FALSE(receive.succeeded);
  EXPECT_TRUE(failed_for(*end_.link, "two sizes for its message"));
}

TEST_F(Refusals, AFrameThatWasAcknowledgedBeforeItLeftIsNotReadAfterItsSendHasEnded) {
  end_.link->retire(2);
  auto& send = end_.new_send(1, 200'000);
  end_.link->post(send);
  end_.settle();
  write(0, Header{.ack = 1}, "");  // the fence, which has left
  EXPECT_EQ(end_.link->failure(), nullptr);
  write(0, Header{.ack = 2}, "");
  ASSERT_TRUE(send.succeeded);
  std::string sent;
  std::array<char, 4096> piece{};
  for (ssize_t got = 0; (got = recv(streams_[0].get(), piece.data(), piece.size(), 0)) > 0; poller_.poll(true)) {
    sent.append(piece.data(), got);
  }
  EXPECT_GE(std::ranges::count(sent, 1), 200'000);
}

TEST(VerbsRefusals, AFrameThatWaitsForTheRingCannotBeAcknowledged) {
  net::Poller poller(1, -1);
  Machine victims(poller, "fake0");
  Machine peers(poller, "fake1");
  std::unique_ptr<Wire> wire;
  LinkPair pair(victims, peers);
  wire = lay_verbs(victims, peers, pair, 1, [](ForgedFrame& frame) {
    if (frame.header.kind == Kind::kNotice) frame.header.ack = 1;
  });
  Dice dice(1);
  auto& receive = pair.peer.new_receive(1, 500'000);
  receive.ordered = true;  // so it gives no window
  pair.peer.link->post(receive);
  run_until_quiet(poller, pair, *wire, dice);
  fake_verbs::hold("fake0:1");
  auto& send = pair.victim.new_send(1, 500'000);
  pair.victim.link->post(send);
  pair.peer.link->notify(LinkEnd::kMailbox, {});
  run_until_quiet(poller, pair, *wire, dice);
  EXPECT_FALSE(send.succeeded);
  EXPECT_EQ(pair.victim.link->ports(), 0);
}

TEST_F(Refusals, AWindowIsWhole) {
  write(0, frame(Kind::kGrant, sizeof(net::Window) - 1, 100), std::string(sizeof(net::Window) - 1, 0));
  EXPECT_TRUE(failed_for(*end_.link, "a malformed window"));
}

TEST_F(Refusals, AWindowIsOnAGpuOrNot) {
  std::string window(sizeof(net::Window), 0);
  window[offsetof(net::Window, on_gpu)] = 2;
  write(0, frame(Kind::kGrant, window.size(), 100), window);
  EXPECT_TRUE(failed_for(*end_.link, "a malformed window"));
}

TEST_F(Refusals, AnEarlyMessageForGpuMemoryFailsItsReceive) {
  static struct : net::Pinned {
    bool on_gpu() const override { return true; }
    std::optional<Keys> keys_for(int /*port*/) override { return std::nullopt; }
  } gpu_memory;
  Header eager = frame(Kind::kData, 100, 100);
  eager.flags = net::kEager;
  write(0, eager, std::string(100, 1));
  auto& receive = end_.new_receive(1, 100);
  receive.memory = &gpu_memory;
  EXPECT_NO_THROW(end_.link->post(receive));
  end_.settle();
  EXPECT_FALSE(receive.pending() || receive.succeeded);
  EXPECT_TRUE(failed_for(*end_.link, "GPU memory without RDMA"));
}

// The fake fails the test if it is given such a value.
TEST(VerbsRefusals, ValuesThatNoNicTakesFailTheLink) {
  using net::RailTalk;
  for (auto damage : std::initializer_list<void (*)(RailTalk&)>{
           [](RailTalk& talk) { talk.rail.pair.number |= 1U << 24; },
           [](RailTalk& talk) { talk.ports.service.level = 16; },
           [](RailTalk& talk) { talk.ports.service.traffic_class = 256; },
           [](RailTalk& talk) { talk.ports.addresses[0].mtu = 0; },
       }) {
    net::Poller poller(1, -1);
    Machine victims(poller, "fake0");
    Machine peers(poller, "fake1");
    std::unique_ptr<Wire> wire;
    LinkPair pair(victims, peers, false, true);
    wire = lay_stream(poller, pair, 1, [&](ForgedFrame& frame) {
      if (frame.header.kind != Kind::kRailTalk) return;
      RailTalk talk = RailTalk::from(std::as_bytes(std::span(frame.payload)));
      damage(talk);
      std::memcpy(frame.payload.data(), &talk, sizeof talk);
    });
    Dice dice(1);
    run_until_quiet(poller, pair, *wire, dice);
    EXPECT_TRUE(failed_for(*pair.victim.link, "malformed talk of rails"));
  }
}

}  // namespace
}  // namespace sennit::fuzz
