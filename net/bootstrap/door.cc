#include "net/bootstrap/door.h"

#include <sys/socket.h>

#include "base/settings.h"
#include "net/bootstrap/holder.h"
#include "net/bootstrap/proof.h"

namespace sennit::net::bootstrap {
namespace {

// Beyond these, the oldest caller makes way for the next. A job answers at once, so that is the likeliest stranger.
constexpr size_t kMostCallers = 256;
// Between batches the loop reads, so that a flood cannot push out a caller whose message has come.
constexpr int kAcceptBatch = 16;
constexpr Duration kCallerLimit = std::chrono::seconds(10);
constexpr Duration kRestInShortage = std::chrono::milliseconds(100);

}  // namespace

std::optional<Secret> server_token() {
  const char* words = environment("SENNIT_TOKEN");
  return secret_from(words != nullptr ? words : "");
}

Door::Door(Descriptor listener, std::optional<Secret> token, Answer answer)
    : listener_(std::move(listener)), token_(token), answer_(std::move(answer)) {}

void Door::attend(int stop) {
  for (;;) {
    bool accepting = Clock::now() >= accept_again_;
    std::vector<pollfd> interests = {{stop, POLLIN, 0}, {accepting ? listener_.get() : -1, POLLIN, 0}};
    for (const Caller& caller : callers_) interests.push_back(caller.channel.interest());
    Time until = callers_.empty() ? Clock::now() + std::chrono::hours(1) : callers_.front().give_up;
    await(interests, accepting ? until : accept_again_);
    if (interests[0].revents != 0) return;

    auto interest = interests.begin() + 2;
    for (Caller& caller : callers_) {
      if ((interest++)->revents == 0) continue;
      caller.channel.flush();
      if (std::optional<Message> message = caller.channel.receive(kMostDoorBytes)) hear(caller, *message);
    }
    callers_.remove_if([](const Caller& caller) {
      return !caller.channel.open() || (caller.answered && caller.channel.flushed()) || Clock::now() >= caller.give_up;
    });
    if (interests[1].revents != 0) accept_callers();
  }
}

void Door::accept_callers() {
  for (int count = 0; count < kAcceptBatch; ++count) {
    SocketAddress peer{.length = sizeof peer.storage};
    Channel channel(Descriptor::from([&] {
      return accept4(listener_.get(), reinterpret_cast<sockaddr*>(&peer.storage), &peer.length,
                     SOCK_NONBLOCK | SOCK_CLOEXEC);
    }));
    if (!channel.open()) {
      if (is_shortage(errno)) accept_again_ = Clock::now() + kRestInShortage;
      return;
    }
    if (!token_ && leads_to_another_user(channel.stream())) {
      channel.send(encode(Kind::kNotAdmitted, {}, kDoorMark));
      continue;
    }
    uint64_t nonce = token_ ? random_word() : 0;
    channel.send(encode(Kind::kGreeting, token_ ? bytes_of(nonce) : "", kDoorMark));
    if (callers_.size() >= kMostCallers) callers_.pop_front();
    if (channel.open()) callers_.push_back({std::move(channel), origin_of(peer), Clock::now() + kCallerLimit, nonce});
  }
}

void Door::hear(Caller& caller, const Message& message) {
  if (caller.answered) return caller.channel.close("it spoke out of turn");
  if (token_ && caller.nonce != 0) {
    Nonces nonces{std::exchange(caller.nonce, 0), read_plain<uint64_t>(message.body)};
    caller.answered = message.header.kind != Kind::kProof || !is_proof(message.body, *token_, Prover::kCaller, nonces);
    caller.channel.send(caller.answered ? encode(Kind::kNotAdmitted)
                                        : encode(Kind::kProof, prove(*token_, Prover::kRankZero, nonces)));
    return;
  }
  caller.answered = true;
  if (message.header.kind != Kind::kJoin || message.header.job != kDoorMark) {
    return caller.channel.send(encode(Kind::kOtherJob));
  }
  try {
    caller.channel.send(encode(Kind::kResult, answer_(message.body, caller.origin)));
  } catch (...) {
    caller.channel.send(encode_failure(current_error()));
  }
}

}  // namespace sennit::net::bootstrap
