// Two real links run a random program over real rails, while what one of them sends is mutated. The other must touch
// no memory that it was not lent, and end each transfer once.
#include <gtest/gtest.h>

#include "tests/fake_verbs/control.h"
#include "tests/fuzz/campaign.h"
#include "tests/fuzz/wires.h"

namespace sennit::fuzz {
namespace {

using namespace std::chrono_literals;
using net::Header;
using net::Kind;

enum class Rails { kTcp, kSharedMemory, kVerbs };
enum class Harm { kNone, kFrames, kFraming };

class Trial {
 public:
  Trial(Dice& dice, Machine& victims, Machine& peers, Rails rails, Harm harm)
      : dice_(dice), poller_(victims.poller), rails_(rails), harm_(harm), pair_(victims, peers) {
    Forger forger = [this](ForgedFrame& frame) { forge(frame); };
    if (rails == Rails::kSharedMemory) {
      wires_.push_back(lay_shared_memory(poller_, pair_, 1, forger));
      return;
    }
    for (uint64_t epoch = 1, count = 1 + dice.below(3); epoch <= count; ++epoch) {
      wires_.push_back(rails == Rails::kVerbs && (epoch > 1 || count == 1)
                           ? lay_verbs(victims, peers, pair_, epoch, forger)
                           : lay_stream(poller_, pair_, epoch, forger));
    }
  }

  void run() {
    for (int step = 0; step < 60; ++step) act();
    while (!unposted_.empty()) post_one();
    for (int idle = 0; idle < 4;) idle = pass() ? 0 : idle + 1;
    harm_ == Harm::kNone ? expect_all_delivered() : note_outcome();
    // Whatever still waits must end once the peer falls silent.
    for (int i = 0; i < 3; ++i) pair_.victim.tick(1min);
    EXPECT_FALSE(pair_.victim.any_pending());
  }

 private:
  void act() {
    LinkEnd& end = dice_.one_in(2) ? pair_.victim : pair_.peer;
    uint64_t choice = dice_.below(100);
    if (choice < 15) return add_message(end, &end == &pair_.victim ? pair_.peer : pair_.victim);
    if (choice < 45) return post_one();
    if (choice < 48) return end.link->notify(LinkEnd::kMailbox, std::vector<std::byte>(dice_.below(300)));
    if (choice < 51) return end.tick(10ms);
    if (choice < 53 && wires_.size() > 1) return end.link->retire(2);
    if (choice < 55 && harm_ != Harm::kNone && !end.sends.empty()) return end.cancel(dice_.among(end.sends));
    if (choice < 57 && harm_ != Harm::kNone && !end.receives.empty()) return end.cancel(dice_.among(end.receives));
    pass();
  }

  void add_message(LinkEnd& from, LinkEnd& to) {
    constexpr std::array<size_t, 8> kLimits = {2, 20, 200, 2000, 20'000, 70'000, 140'000, 600'000};
    size_t size = dice_.below(dice_.among(kLimits));
    auto& send = from.new_send(++messages_, size);
    auto& receive = to.new_receive(messages_, size + (dice_.one_in(4) ? dice_.below(100'000) : 0));
    send.direct = receive.direct = rails_ == Rails::kVerbs && dice_.one_in(4);
    receive.ordered = dice_.one_in(4);
    unposted_.emplace_back([&] { from.link->post(send); });
    unposted_.emplace_back([&] { to.link->post(receive); });
  }

  void post_one() {
    if (unposted_.empty()) return;
    std::swap(dice_.among(unposted_), unposted_.back());
    unposted_.back()();
    unposted_.pop_back();
  }

  bool pass() {
    pair_.victim.settle();
    pair_.peer.settle();
    if (harm_ == Harm::kFraming && takes_turn(12)) dice_.among(wires_)->damage(dice_);
    bool moved = false;
    for (const auto& wire : wires_) moved |= wire->move(dice_);
    return poller_.poll(true) || moved;
  }

  // A few mutations a case, so that most cases get some way before the first, and go on after it.
  bool takes_turn(uint64_t chances) {
    if (mutations_ == 4 || !dice_.one_in(chances)) return false;
    if (mutations_++ == 0) done_before_ = done();
    return true;
  }

  void forge(ForgedFrame& frame) {
    if (harm_ != Harm::kFrames) return;
    if (frame.header.numbered()) earlier_.push_back(frame);
    if (!takes_turn(8)) return;
    Header& header = frame.header;
    const Header genuine = header;
    switch (dice_.below(8)) {
      case 0: header.kind = static_cast<Kind>(dice_.below(14)); return;
      case 1: header.flags ^= 1U << dice_.below(8); return;
      case 2: header.ack += 1 + dice_.below(3); return;
      case 3: return dice_.mutate(std::as_writable_bytes(std::span(frame.payload)));
      case 4: return dice_.mutate_value(dice_.one_in(2) ? header.offset : header.total);
      case 5: return dice_.mutate_value(header);
      default:
        if (earlier_.empty() || !header.numbered()) return;
        frame = earlier_[earlier_.size() - 1 - dice_.below(std::min<size_t>(earlier_.size(), 4))];
        std::tie(header.number, header.ack, header.credit) = std::tie(genuine.number, genuine.ack, genuine.credit);
    }
  }

  ptrdiff_t done() const { return std::ranges::count(pair_.victim.receives, true, &Lent<net::Receive>::succeeded); }

  void note_outcome() {
    if (mutations_ == 0) return;
    if (done() > done_before_) reach("delivered after a mutation");
    const Error* failure = pair_.victim.link->failure();
    if (failure == nullptr) return reach("link survived");
    EXPECT_PRED1(is_printable, failure->what());
    std::string_view reason = failure->what();
    if (reason.find("damaged") != std::string_view::npos) reach("damage named");
    if (reason.find("its message") != std::string_view::npos) reach("bounds of a message checked");
  }

  // The fake does not copy what is written into a window.
  void expect_all_delivered() {
    for (LinkEnd* end : {&pair_.victim, &pair_.peer}) {
      for (const auto& send : end->sends) EXPECT_TRUE(send.succeeded);
      for (const auto& receive : end->receives)
        EXPECT_TRUE(rails_ == Rails::kVerbs ? receive.succeeded : receive.intact);
    }
    if (done() > 0) reach("delivered");
  }

  Dice& dice_;
  net::Poller& poller_;
  Rails rails_;
  Harm harm_;
  std::vector<std::unique_ptr<Wire>> wires_;
  LinkPair pair_;
  std::vector<std::function<void()>> unposted_;
  std::vector<ForgedFrame> earlier_;
  uint32_t messages_ = 0;
  int mutations_ = 0;
  ptrdiff_t done_before_ = 0;
};

class Frames : public testing::TestWithParam<Rails> {
 protected:
  static void run(size_t cases, Harm harm, std::initializer_list<std::string_view> outcomes) {
    // A mutated window may name the test's own memory, which a real peer's writes could not reach.
    fake_verbs::set_options({.moves_payloads = false});
    net::Poller poller(1, -1);
    Machine victims(poller, GetParam() == Rails::kVerbs ? "fake0" : "");
    Machine peers(poller, GetParam() == Rails::kVerbs ? "fake1" : "");
    run_campaign(cases, outcomes, [&](Dice& dice) { Trial(dice, victims, peers, GetParam(), harm).run(); });
  }
};

TEST_P(Frames, AllArriveIfLeftAlone) { run(30, Harm::kNone, {"delivered"}); }

TEST_P(Frames, MutatedOnesEndAtMostTheLink) {
  run(400, Harm::kFrames,
      {"delivered after a mutation", "link survived", "damage named", "bounds of a message checked"});
}

TEST_P(Frames, MutatedFramingEndsAtMostTheLink) {
  run(200, Harm::kFraming, {"delivered after a mutation", "link survived", "damage named"});
}

std::string name_of(const testing::TestParamInfo<Rails>& rails) {
  return std::array{"Tcp", "SharedMemory", "Verbs"}[rails.index];
}

INSTANTIATE_TEST_SUITE_P(Over, Frames, testing::Values(Rails::kTcp, Rails::kSharedMemory, Rails::kVerbs), name_of);

}  // namespace
}  // namespace sennit::fuzz
