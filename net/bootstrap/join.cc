#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <list>
#include <vector>

#include "base/log.h"
#include "net/bootstrap/holder.h"
#include "net/bootstrap/proof.h"
#include "net/bootstrap/roles.h"

namespace sennit::net::bootstrap {
namespace {

using std::chrono::milliseconds;

constexpr Duration kFirstPause = milliseconds(2);
constexpr Duration kLongestPause = milliseconds(500);
// The head start of each place over the next, so that the usual case dials one port only.
constexpr Duration kStagger = milliseconds(100);
// Dialling afresh beats TCP's own retries, whose pauses double without end.
constexpr Duration kAnswerLimit = std::chrono::seconds(5);
// Rank 0 gives its verdict at our deadline, and it needs a moment to get here.
constexpr Duration kVerdictLimit = std::chrono::seconds(3);

constexpr const char* kOtherSecret = "what answers has another SENNIT_RENDEZVOUS_SECRET";
constexpr const char* kOtherUser = "another user has this port; ranks of several users need SENNIT_RENDEZVOUS_SECRET";

// The dialling of one place. All its addresses are tried at once, and a silent one does not hold up the others.
struct Target {
  Place place;
  Time next_dial;
  Duration pause = kFirstPause;
  std::string obstacle = "no answer";
};

struct Call {
  Target* target;
  SocketAddress address;
  Channel channel;
  Time give_up;
  std::optional<Nonces> nonces{};  // once this end has sent its proof
  bool introduced = false;
  bool seated = false;
};

bool same(const SocketAddress& left, const SocketAddress& right) {
  return left.length == right.length && std::memcmp(left.get(), right.get(), left.length) == 0;
}

// Dialling a free port of this host can pick that very port as its source.
bool dialled_itself(const Descriptor& stream, const SocketAddress& remote) {
  SocketAddress local{.length = sizeof local.storage};
  return getsockname(stream.get(), reinterpret_cast<sockaddr*>(&local.storage), &local.length) == 0 &&
         same(local, remote);
}

class Client {
 public:
  Client(const Request& request, std::span<const Place> places) : request_(request) {
    for (const Place& place : places) targets_.push_back({place, Clock::now() + kStagger * std::ssize(targets_)});
  }

  std::optional<std::string> run() {
    Time warn_at = request_.start + kSilentWait;
    while (!result_ && Clock::now() < deadline()) {
      if (Clock::now() >= warn_at) {
        if (!seated()) log(LogLevel::kWarn, "still waiting for rank 0 at {}", obstacle());
        warn_at = Time::max();
      }
      Time next_dial = seated() ? Time::max() : dial_due_targets();
      step(std::min({deadline(), warn_at, next_dial}));
    }
    return std::move(result_);
  }

  std::string obstacle() const {
    for (const Call& call : calls_) {
      if (call.seated) return call.target->place.to_string() + " (it answered, then fell silent)";
    }
    const Target& first = targets_.front();
    std::string others = targets_.size() > 1 ? text(" or {} other places", targets_.size() - 1) : "";
    return text("{} ({}){}", first.place.to_string(), first.obstacle, others);
  }

 private:
  bool seated() const { return std::ranges::any_of(calls_, &Call::seated); }

  Time deadline() const {
    return request_.deadline + (std::ranges::any_of(calls_, &Call::introduced) ? kVerdictLimit : Duration::zero());
  }

  // Returns when to look again.
  Time dial_due_targets() {
    Time next = Time::max();
    for (Target& target : targets_) {
      if (Clock::now() >= target.next_dial) dial(target);
      next = std::min(next, target.next_dial);
    }
    return next;
  }

  // The name is resolved each time: a scheduler may publish it, or move it, after we have started.
  void dial(Target& target) {
    try {
      for (const SocketAddress& address : resolve(target.place)) dial(target, address);
    } catch (const Error& error) {
      target.obstacle = error.what();
    }
    target.next_dial = Clock::now() + target.pause;
    target.pause = std::min(target.pause * 3 / 2, kLongestPause);
  }

  void dial(Target& target, const SocketAddress& address) {
    if (std::ranges::any_of(calls_, [&](const Call& call) { return same(call.address, address); })) return;
    Descriptor stream = open_stream(address.storage.ss_family);
    if (!stream || (connect(stream.get(), address.get(), address.length) != 0 && errno != EINPROGRESS)) {
      target.obstacle = describe_errno(errno);
    } else if (!dialled_itself(stream, address)) {
      calls_.push_back({&target, address, Channel(std::move(stream)), Clock::now() + kAnswerLimit});
    }
  }

  void step(Time until) {
    std::vector<pollfd> interests;
    for (const Call& call : calls_) {
      interests.push_back(call.channel.interest());
      until = std::min(until, call.give_up);
    }
    await(interests, until);
    for (Call& call : calls_) {
      if (!result_) attend(call);
    }
    calls_.remove_if([](const Call& call) { return !call.channel.open(); });
  }

  void attend(Call& call) {
    call.channel.flush();
    while (std::optional<Message> message = call.channel.receive(std::max(result_bytes(), kMostReason))) {
      hear(call, *message);
      if (result_) return;
    }
    if (call.channel.open() && Clock::now() >= call.give_up) call.channel.close("no answer");
    if (!call.channel.open()) call.target->obstacle = call.channel.why_closed();
  }

  void hear(Call& call, Message& message) {
    Kind kind = message.header.kind;
    if (!call.introduced && !call.nonces && kind == Kind::kGreeting) {
      hear_greeting(call, message.body);
    } else if (!call.introduced && call.nonces && request_.secret && kind == Kind::kProof) {
      bool proven = is_proof(message.body, *request_.secret, Prover::kRankZero, *call.nonces);
      proven ? introduce(call) : call.channel.close(kOtherSecret);
    } else if (!call.introduced && kind == Kind::kNotAdmitted) {
      call.channel.close(call.nonces ? kOtherSecret : kOtherUser);
    } else if (call.introduced && kind == Kind::kFailure) {
      throw decode_failure(message.body);
    } else if (call.introduced && kind == Kind::kSeated) {
      call.seated = true;
    } else if (call.seated && kind == Kind::kResult && message.body.size() == result_bytes()) {
      result_ = std::move(message.body);
    } else {
      call.channel.close(kind == Kind::kOtherJob ? "another job has this port" : "the answer made no sense");
    }
  }

  void hear_greeting(Call& call, std::string_view nonce) {
    if (request_.secret.has_value() == nonce.empty()) {
      call.channel.close(text("SENNIT_RENDEZVOUS_SECRET is set {}; set it alike on all ranks",
                              nonce.empty() ? "here, but not there" : "there, but not here"));
    } else if (request_.secret) {
      call.nonces = {read_plain<uint64_t>(nonce), random_word()};
      call.channel.send(encode(Kind::kProof, prove(*request_.secret, Prover::kCaller, *call.nonces)));
    } else if (call.target->place.is_loopback() && leads_to_another_user(call.channel.stream())) {
      call.channel.close(kOtherUser);
    } else {
      introduce(call);
    }
  }

  // From here on the call is never given up, since rank 0 may count on it.
  void introduce(Call& call) {
    Arrival arrival = request_.arrival;
    arrival.patience_ms =
        std::max<int64_t>(std::chrono::ceil<milliseconds>(request_.deadline - Clock::now()).count(), 0);
    call.channel.send(encode(request_.kind, bytes_of(arrival) + request_.content, request_.job));
    call.introduced = true;
    call.give_up = Time::max();
  }

  size_t result_bytes() const { return request_.content.size() * request_.arrival.size; }

  const Request& request_;
  std::vector<Target> targets_;
  std::list<Call> calls_;
  std::optional<std::string> result_;
};

}  // namespace

std::optional<std::string> join(const Request& request, std::span<const Place> places, std::string& obstacle) {
  Client client(request, places);
  std::optional<std::string> all = client.run();
  if (!all) obstacle = client.obstacle();
  return all;
}

}  // namespace sennit::net::bootstrap
