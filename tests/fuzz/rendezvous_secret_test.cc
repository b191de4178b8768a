// A rendezvous of two ranks with SENNIT_RENDEZVOUS_SECRET. One is real, and the test plays the other.
#include <gtest/gtest.h>

#include <future>

#include "base/hash.h"
#include "net/bootstrap/proof.h"
#include "net/bootstrap/rendezvous.h"
#include "net/bootstrap/roles.h"
#include "tests/fuzz/campaign.h"
#include "tests/support/environment.h"

namespace sennit::fuzz {
namespace {

using namespace net::bootstrap;
using namespace std::chrono_literals;

constexpr const char* kWords = "made-up-for-this-test";
constexpr net::Secret kSecret = {1, 2};

Request request_of(int rank, std::optional<net::Secret> secret, Duration limit = 60s) {
  Time now = Clock::now();
  return {Kind::kJoin, 0, {100U + rank, 60'000, rank, 2}, text("card {};", rank), now, now + limit, secret};
}

// Of no kind if the channel closes first.
Message next_message(Channel& channel) {
  while (channel.open()) {
    channel.flush();
    if (std::optional<Message> message = channel.receive(kMostReason)) return *message;
    pollfd interest = channel.interest();
    if (channel.open()) await({&interest, 1}, Clock::now() + 1s);
  }
  return {};
}

// What one without the secret could send: a changed proof, or a true one for another secret, prover or connection.
Packet counterfeit(Dice& dice, Prover prover, Nonces nonces) {
  const std::string genuine = prove(kSecret, prover, nonces);
  net::Secret secret = kSecret;
  std::string body = genuine;
  switch (dice.below(6)) {
    case 0: dice.among(secret) ^= uint64_t{1} << dice.below(64); break;
    case 1: prover = prover == Prover::kCaller ? Prover::kRankZero : Prover::kCaller; break;
    case 2: ++(prover == Prover::kCaller ? nonces.rank_zeros : nonces.callers); break;
    case 3:
      reach("proof skipped");
      return prover == Prover::kCaller ? encode(Kind::kWithdraw, bytes_of(request_of(1, {}).arrival))
                                       : encode_failure({Fault::kAborted, "stop"});
    default:
      while (body == genuine) dice.mutate(body);
      reach("proof changed");
      return encode(Kind::kProof, body);
  }
  reach("proof misplaced");
  return encode(Kind::kProof, prove(secret, prover, nonces));
}

class RendezvousSecret : public testing::Test {
 protected:
  std::future<std::string> start_rank_zero(std::optional<net::Secret> secret) const {
    return std::async(std::launch::async, [this, secret, listener = listen_at(place_)]() mutable {
      return serve(request_of(0, secret), place_, std::move(listener));
    });
  }

  std::string join_with(std::optional<net::Secret> secret, Duration limit = 60s) const {
    std::string obstacle;
    std::optional<std::string> all = join(request_of(1, secret, limit), {&place_, 1}, obstacle);
    return all.value_or(obstacle);
  }

  // An attempt may end before rank 0 has answered it.
  void expect_obstacle(std::optional<net::Secret> secret, const char* phrase) const {
    std::string outcome;
    for (Time end = Clock::now() + 20s; outcome.find(phrase) == std::string::npos && Clock::now() < end;) {
      outcome = join_with(secret, 50ms);
    }
    EXPECT_PRED_FORMAT2(testing::IsSubstring, phrase, outcome);
  }

  Channel dial() const {
    net::SocketAddress address = resolve(place_).at(0);
    Descriptor stream = open_stream(AF_INET);
    if (connect(stream.get(), address.get(), address.length) != 0 && errno != EINPROGRESS) fail_system("connect");
    return Channel(std::move(stream));
  }

  const std::string both_ = "card 0;card 1;";
  net::LocalRendezvous local_;
  Place place_ = Place::parse(local_.address(), "test");
};

TEST_F(RendezvousSecret, RankZeroTellsAndBelievesNothingWithoutAProof) {
  run_campaign(100, {"proof skipped", "proof changed", "proof misplaced"}, [&](Dice& dice) {
    std::future<std::string> rank_zero = start_rank_zero(kSecret);
    std::array strangers = {dial(), dial()};
    std::array<uint64_t, 2> nonces{};
    for (size_t i = 0; i < strangers.size(); ++i) {
      nonces[i] = read_plain<uint64_t>(next_message(strangers[i]).body);
      strangers[i].send(counterfeit(dice, Prover::kCaller, {nonces[i], dice.word()}));
      Message answer = next_message(strangers[i]);
      EXPECT_EQ(answer.header.kind, Kind::kNotAdmitted);
      EXPECT_EQ(answer.body, "");
    }
    EXPECT_NE(nonces[0], nonces[1]);
    EXPECT_EQ(join_with(kSecret), both_);
    EXPECT_EQ(rank_zero.get(), both_);
  });
}

TEST_F(RendezvousSecret, ARankTellsAndBelievesNothingWithoutAProof) {
  uint64_t last_nonce = 0;
  run_campaign(100, {"proof skipped", "proof changed", "proof misplaced"}, [&](Dice& dice) {
    Descriptor listener = listen_at(place_);
    auto rank = std::async(std::launch::async, [&] { return join_with(kSecret); });
    pollfd calling{listener.get(), POLLIN, 0};
    ASSERT_EQ(poll(&calling, 1, 60'000), 1);
    Channel channel(
        Descriptor::from([&] { return accept4(calling.fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); }));
    Nonces nonces{.rank_zeros = dice.word()};
    channel.send(encode(Kind::kGreeting, bytes_of(nonces.rank_zeros)));
    Message proof = next_message(channel);
    nonces.callers = read_plain<uint64_t>(proof.body);
    EXPECT_TRUE(is_proof(proof.body, kSecret, Prover::kCaller, nonces));
    EXPECT_NE(std::exchange(last_nonce, nonces.callers), nonces.callers);
    channel.send(counterfeit(dice, Prover::kRankZero, nonces));
    EXPECT_EQ(next_message(channel).body, "");
    channel.close("");
    EXPECT_EQ(serve(request_of(0, kSecret), place_, std::move(listener)), both_);
    EXPECT_EQ(rank.get(), both_);
  });
}

TEST_F(RendezvousSecret, ARankIsToldHowTheTwoDiffer) {
  std::future<std::string> rank_zero = start_rank_zero(kSecret);
  expect_obstacle(net::Secret{1, 3}, "another SENNIT_RENDEZVOUS_SECRET");
  expect_obstacle(std::nullopt, "SENNIT_RENDEZVOUS_SECRET is set there, but not here");
  EXPECT_EQ(join_with(kSecret), both_);
  EXPECT_EQ(rank_zero.get(), both_);

  rank_zero = start_rank_zero(std::nullopt);
  expect_obstacle(kSecret, "SENNIT_RENDEZVOUS_SECRET is set here, but not there");
  EXPECT_EQ(join_with(std::nullopt), both_);
  EXPECT_EQ(rank_zero.get(), both_);
}

TEST_F(RendezvousSecret, ComesFromTheEnvironmentWithoutItsBlanks) {
  EXPECT_EQ(secret_from(" \n"), std::nullopt);
  EXPECT_NE(secret_from("a"), secret_from("b"));
  sennit::test::ScopedEnvironment secret(sennit::test::Variables{{"SENNIT_RENDEZVOUS_SECRET", text("{}\n", kWords)}});
  auto rank = std::async(std::launch::async, [&] {
    Settings settings;
    settings.timeout = 60s;
    return net::rendezvous(local_.launch(1, 2), settings, std::as_bytes(std::span("card 1;", 7))).size();
  });
  Request request = request_of(0, secret_from(kWords));
  request.job = stable_hash("");
  EXPECT_EQ(serve(request, place_, listen_at(place_)), both_);
  EXPECT_EQ(rank.get(), both_.size());
}

}  // namespace
}  // namespace sennit::fuzz
