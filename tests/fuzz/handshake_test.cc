// A real switchboard answers and dials, and the test plays the other end of the handshake.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "net/shm/ring.h"
#include "tests/fuzz/campaign.h"
#include "tests/fuzz/exchange.h"

namespace sennit::fuzz {
namespace {

using namespace net;

constexpr size_t kLeastMemory = 2 * (sizeof(shm::RingHead) + 2 * kSmallMessage);

ptrdiff_t open_descriptors() { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); }

void mutate(Dice& dice, Greeting& greeting) {
  switch (dice.below(8)) {
    case 0: greeting.verdict = static_cast<Verdict>(dice.below(7)); return;
    case 1: return dice.mutate_value(dice.one_in(2) ? greeting.epoch : greeting.peer_session);
    case 2: return dice.mutate_value(greeting.terms.session);
    case 3: return dice.mutate_value(greeting.terms.credit);
    case 4: return dice.mutate_value(greeting.terms.heartbeat);
    case 5: greeting.terms.name = dice.bytes(dice.below(120)); return;
    case 6: return dice.mutate_value(greeting.card.id);
    default: greeting.card.routes.resize(dice.below(100), {IpAddress::loopback(dice.one_in(2))});
  }
}

// What only one who lacks the secret would send: a changed greeting, or one for another secret or challenge.
SealedGreeting counterfeit(Dice& dice, const Greeting& greeting, Secret secret, uint64_t nonce) {
  uint64_t kind = dice.below(4);
  if (kind < 2) (kind == 0 ? dice.among(secret) : nonce) ^= uint64_t{1} << dice.below(64);
  const SealedGreeting genuine = seal(greeting, secret, nonce);
  SealedGreeting sealed = genuine;
  while (kind >= 2 && sealed == genuine) dice.mutate(sealed);
  return sealed;
}

Descriptor memory_of_some_kind(Dice& dice) {
  switch (dice.below(12)) {
    case 0: return {};
    case 1: return new_event_descriptor();
    case 2: return shm::Segment::create(dice.below(2 * kLeastMemory));
    case 3: {
      Descriptor shrinkable = Descriptor::from([] { return memfd_create("unsealed", MFD_CLOEXEC); });
      EXPECT_EQ(ftruncate(shrinkable.get(), kLeastMemory), 0);
      return shrinkable;
    }
    default: return shm::Segment::create(kLeastMemory);
  }
}

bool is_sound_memory(const Descriptor& memory) {
  return memory && fcntl(memory.get(), F_GET_SEALS) > F_SEAL_SEAL && lseek(memory.get(), 0, SEEK_END) == kLeastMemory;
}

void call_once(Dice& dice, Exchange& exchange, bool shared_memory) {
  Switchboard& board = exchange.board();
  auto connected = [&] {
    return std::ranges::count_if(board.diallers(), [](const auto& dialler) { return dialler->link()->connected(); });
  };
  exchange.converse(exchange.dial());
  Challenge challenge;
  ASSERT_TRUE(exchange.hear(challenge));
  Greeting hello{Verdict::kHello, dice.word(), 0, exchange.terms, exchange.me};
  Descriptor memory = shared_memory ? memory_of_some_kind(dice) : Descriptor();
  SealedGreeting sealed{};
  if (dice.one_in(3)) {
    std::pair before(board.diallers().size(), connected());
    exchange.say(dice, counterfeit(dice, hello, board.card().secret, challenge.nonce), memory.get());
    EXPECT_FALSE(exchange.hear(sealed[0])) << "a stranger was answered";
    EXPECT_EQ(std::pair(board.diallers().size(), connected()), before) << "a stranger changed the links";
    return reach("stranger dropped");
  }
  mutate(dice, hello);
  exchange.say(dice, seal(hello, board.card().secret, challenge.nonce), memory.get());
  if (!exchange.hear(sealed)) return;
  std::optional<Greeting> answer = unseal(sealed, board.card().secret, hello.epoch);
  ASSERT_TRUE(answer);
  EXPECT_EQ(hello.verdict, Verdict::kHello);
  bool welcome = answer && answer->verdict == Verdict::kWelcome;
  EXPECT_TRUE(!welcome || !shared_memory || is_sound_memory(memory));
  reach(welcome ? "welcomed" : "turned down");
  for (const auto& dialler : board.diallers()) EXPECT_PRED1(is_printable, dialler->link()->describe());
}

void be_called_once(Dice& dice, Exchange& exchange) {
  std::shared_ptr<Link> link = exchange.be_dialled();
  Challenge challenge{.id = exchange.me.id, .nonce = dice.word()};
  if (dice.one_in(4)) dice.mutate_value(challenge);
  exchange.say(dice, challenge);
  SealedGreeting sealed;
  bool expected =
      challenge.magic == Challenge().magic && challenge.version == kWireVersion && challenge.id == exchange.me.id;
  ASSERT_EQ(exchange.hear(sealed), expected);
  if (!expected) return reach("wrong listener left");
  uint64_t epoch = unseal(sealed, exchange.me.secret, challenge.nonce).value_or(Greeting()).epoch;

  Greeting answer{Verdict::kWelcome, epoch, link->terms().session, exchange.terms, exchange.me};
  bool genuine = !dice.one_in(3);
  if (genuine) mutate(dice, answer);
  exchange.say(
      dice, genuine ? seal(answer, exchange.me.secret, epoch) : counterfeit(dice, answer, exchange.me.secret, epoch));
  exchange.hear(sealed, [&] { return link->connected(); });
  EXPECT_EQ(link->connected(), genuine && answer.verdict == Verdict::kWelcome && answer.card.id == exchange.me.id);
  EXPECT_EQ(link->peer().id, exchange.me.id);
  EXPECT_PRED1(is_printable, link->describe());
  if (!genuine) {
    EXPECT_EQ(link->failure(), nullptr) << "a stranger failed the link";
  }
  reach(link->connected() ? "connected" : genuine ? "turned down" : "stranger dropped");
}

class Handshakes : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (!why_not_isolated().empty()) GTEST_SKIP() << why_not_isolated();
  }
  void TearDown() override { EXPECT_EQ(open_descriptors(), descriptors_); }

 private:
  ptrdiff_t descriptors_ = open_descriptors();
};

TEST_P(Handshakes, AListenerAdmitsOnlyCallersWithItsSecret) {
  run_campaign(300, {"stranger dropped", "welcomed", "turned down"}, [&](Dice& dice) {
    Exchange exchange(GetParam());
    for (int call = 0; call < 3; ++call) call_once(dice, exchange, GetParam());
  });
}

TEST_P(Handshakes, ADiallerTakesOnlyThePeerThatItMeant) {
  run_campaign(200, {"wrong listener left", "stranger dropped", "connected", "turned down"}, [&](Dice& dice) {
    Exchange exchange(GetParam());
    be_called_once(dice, exchange);
  });
}

INSTANTIATE_TEST_SUITE_P(Over, Handshakes, testing::Bool(), name_of_transport);

}  // namespace
}  // namespace sennit::fuzz
