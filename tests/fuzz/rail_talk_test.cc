// Two real brokers negotiate verbs rails on the fake's ports, while what one of them says is mutated.
#include <gtest/gtest.h>

#include <cstring>

#include "tests/fake_verbs/control.h"
#include "tests/fuzz/campaign.h"
#include "tests/fuzz/wires.h"

namespace sennit::fuzz {
namespace {

using net::RailTalk;
using Topic = RailTalk::Topic;

// Most of a talk's bytes are unused ports and text, so this aims at the rest.
void mutate(Dice& dice, RailTalk& talk) {
  std::span<std::byte> bytes = std::as_writable_bytes(std::span(&talk, 1));
  net::PortAddress& port = talk.ports.addresses[0];
  switch (dice.below(8)) {
    case 0: talk.topic = static_cast<Topic>(dice.below(6)); return;
    case 1: return dice.mutate(bytes.first(offsetof(RailTalk, rail)));
    case 2: return dice.mutate_value(talk.rail);
    case 3: return dice.mutate(std::as_writable_bytes(std::span(&talk.ports, 1)).subspan(sizeof talk.ports.addresses));
    case 4: return dice.mutate(std::as_writable_bytes(std::span(&port, 1)).subspan(offsetof(net::PortAddress, lid)));
    case 5: return dice.mutate_value(port);
    case 6: dice.bytes(talk.reason.size()).copy(talk.reason.data(), talk.reason.size()); return;
    default: return dice.mutate(bytes);
  }
}

class Negotiation {
 public:
  Negotiation(Dice& dice, Machine& victims, Machine& peers)
      : dice_(dice), poller_(victims.poller), pair_(victims, peers, dice.one_in(2), true) {
    wire_ = lay_stream(poller_, pair_, 1, [this](ForgedFrame& frame) { forge(frame); });
  }

  void run() {
    for (int round = 0; round < 3 && pair_.victim.link->ports() == 0; ++round) {
      exchange();
      for (LinkEnd* end : {&pair_.victim, &pair_.peer}) end->tick(std::chrono::milliseconds(10));
    }
    // Whatever was agreed, a message then arrives or the link fails with a reason.
    auto& receive = pair_.victim.new_receive(1, 100);
    pair_.victim.link->post(receive);
    pair_.peer.link->post(pair_.peer.new_send(1, 100));
    exchange();
    EXPECT_EQ(receive.succeeded, receive.intact);
    if (!mutated_) return;
    const Error* failure = pair_.victim.link->failure();
    if (failure != nullptr) {
      EXPECT_PRED1(is_printable, failure->what());
      reach("link failed");
    } else if (pair_.victim.link->ports() != 0) {
      reach("rail made");
    } else if (receive.succeeded) {
      reach("stayed on the stream");
    }
  }

 private:
  void exchange() { run_until_quiet(poller_, pair_, *wire_, dice_); }

  // Its own dice, so that the mutations do not depend on how often the wire was looked at.
  void forge(ForgedFrame& frame) {
    if (frame.header.kind != net::Kind::kRailTalk || !forgers_dice_.one_in(2)) return;
    RailTalk talk = RailTalk::from(std::as_bytes(std::span(frame.payload)));
    mutate(forgers_dice_, talk);
    std::memcpy(frame.payload.data(), &talk, sizeof talk);
    if (forgers_dice_.one_in(30)) frame.header.length = forgers_dice_.below(net::kMaxNoticeBytes);
    mutated_ = true;
  }

  Dice& dice_;
  Dice forgers_dice_{dice_.word()};
  net::Poller& poller_;
  std::unique_ptr<Wire> wire_;
  LinkPair pair_;
  bool mutated_ = false;
};

class RailTalks : public testing::TestWithParam<bool> {};

TEST_P(RailTalks, MutatedOnesCostAtMostTheLink) {
  fake_verbs::reset(GetParam() ? fake_verbs::infiniband_devices(3) : fake_verbs::roce_devices(3));
  // Hardware would only lose such packets, and neither end can know.
  fake_verbs::on_misuse(
      [](const std::string& what) { EXPECT_TRUE(what.starts_with("two queue pairs disagree")) << what; });
  net::Poller poller(1, -1);
  Machine victims(poller, "fake0");
  Machine peers(poller, "fake1,fake2");
  run_campaign(300, {"rail made", "stayed on the stream", "link failed"},
               [&](Dice& dice) { Negotiation(dice, victims, peers).run(); });
}

INSTANTIATE_TEST_SUITE_P(Over, RailTalks, testing::Bool(),
                         [](const auto& infiniband) { return infiniband.param ? "InfiniBand" : "Roce"; });

}  // namespace
}  // namespace sennit::fuzz
