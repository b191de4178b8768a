// The job's side of door.h.
#include <sys/socket.h>

#include <algorithm>

#include "net/bootstrap/door.h"
#include "net/bootstrap/holder.h"
#include "net/bootstrap/proof.h"

namespace sennit::net::bootstrap {
namespace {

constexpr Duration kPause = std::chrono::milliseconds(100);
constexpr const char* kOtherToken = "it has another SENNIT_TOKEN";
constexpr const char* kOtherUser = "it runs as another user; give it and the job one SENNIT_TOKEN";
constexpr const char* kSilent = "it does not answer; check that sennit serve runs there and that the port is open";
constexpr const char* kNoServer = "what answers is not sennit serve";

struct Call {
  Channel channel;
  std::optional<Nonces> nonces{};
  bool greeted = false;
  bool asked = false;
};

// All addresses of one place are dialled at once, and the first that greets is asked.
class Visit {
 public:
  Visit(const Place& place, const std::optional<Secret>& token, std::string_view question)
      : token_(token), question_(question) {
    try {
      addresses_ = resolve(place);
    } catch (const Error& error) {
      end(text("{}; correct SENNIT_SERVERS", error.what()));
    }
  }

  Reply reply() const { return calls_.empty() ? reply_ : Reply{std::nullopt, kSilent}; }
  bool is_over() const { return over_; }

  // Returns when it wants to dial next.
  Time prepare(std::vector<pollfd>& interests) {
    if (over_) return Time::max();
    if (calls_.empty() && Clock::now() >= next_dial_) dial();
    for (const Call& call : calls_) interests.push_back(call.channel.interest());
    return calls_.empty() ? next_dial_ : Time::max();
  }

  void attend() {
    for (Call& call : calls_) {
      if (over_) break;
      call.channel.flush();
      if (std::optional<Message> message = call.channel.receive(kMostDoorBytes)) hear(call, *message);
      if (!over_ && !call.channel.open()) reply_.obstacle = call.channel.why_closed() + kCure;
    }
    bool greeted = std::ranges::any_of(calls_, &Call::greeted);
    calls_.remove_if([&](const Call& call) { return over_ || !call.channel.open() || (greeted && !call.greeted); });
  }

 private:
  static constexpr const char* kCure = "; start sennit serve there, or correct SENNIT_SERVERS";

  void dial() {
    for (const SocketAddress& address : addresses_) {
      Descriptor stream = open_stream(address.storage.ss_family);
      if (stream && (connect(stream.get(), address.get(), address.length) == 0 || errno == EINPROGRESS)) {
        calls_.push_back({Channel(std::move(stream))});
      } else {
        reply_.obstacle = describe_errno(errno) + kCure;
      }
    }
    next_dial_ = Clock::now() + kPause;
  }

  void end(std::string obstacle) {
    reply_.obstacle = std::move(obstacle);
    over_ = true;
  }

  void hear(Call& call, const Message& message) {
    Kind kind = message.header.kind;
    if (!call.greeted) return hear_greeting(call, message);
    if (!call.asked) {
      bool proven = kind == Kind::kProof && token_ && call.nonces &&
                    is_proof(message.body, *token_, Prover::kRankZero, *call.nonces);
      return proven ? ask(call) : end(kOtherToken);
    }
    if (kind != Kind::kResult) return end(kind == Kind::kFailure ? decode_failure(message.body).what() : kNoServer);
    reply_.answer = message.body;
    end("");
  }

  void hear_greeting(Call& call, const Message& message) {
    if (std::ranges::any_of(calls_, &Call::greeted)) return;
    call.greeted = true;
    if (message.header.job != kDoorMark) return end(kNoServer);
    if (message.header.kind != Kind::kGreeting) return end(kOtherUser);
    bool has_token = !message.body.empty();
    if (has_token && !token_) return end("it admits only jobs that have its SENNIT_TOKEN");
    if (!has_token && token_) return end("it has no SENNIT_TOKEN, and so cannot show that it is the right one");
    if (!token_ && holder_of_other_end(call.channel.stream()) == Holder::kAnotherUser) return end(kOtherUser);
    if (!token_) return ask(call);
    call.nonces = Nonces{read_plain<uint64_t>(message.body), random_word()};
    call.channel.send(encode(Kind::kProof, prove(*token_, Prover::kCaller, *call.nonces)));
  }

  void ask(Call& call) {
    call.asked = true;
    call.channel.send(encode(Kind::kJoin, question_, kDoorMark));
  }

  std::vector<SocketAddress> addresses_;
  const std::optional<Secret>& token_;
  std::string_view question_;
  std::list<Call> calls_;
  Time next_dial_;
  Reply reply_{std::nullopt, kSilent};
  bool over_ = false;
};

}  // namespace

std::vector<Reply> knock(std::span<const Place> places, const std::optional<Secret>& token, std::string_view question,
                         Duration patience) {
  std::list<Visit> visits;
  for (const Place& place : places) visits.emplace_back(place, token, question);
  const Time deadline = Clock::now() + patience;
  do {
    std::vector<pollfd> interests;
    Time until = deadline;
    for (Visit& visit : visits) until = std::min(until, visit.prepare(interests));
    if (!std::ranges::all_of(visits, &Visit::is_over)) await(interests, until);
    for (Visit& visit : visits) visit.attend();
  } while (Clock::now() < deadline && !std::ranges::all_of(visits, &Visit::is_over));
  std::vector<Reply> replies;
  replies.reserve(visits.size());
  for (const Visit& visit : visits) replies.push_back(visit.reply());
  return replies;
}

}  // namespace sennit::net::bootstrap
