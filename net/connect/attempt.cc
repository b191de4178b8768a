#include "net/connect/attempt.h"

#include "net/shm/rail.h"
#include "net/shm/sockets.h"
#include "net/tcp/rail.h"
#include "net/tcp/sockets.h"

namespace sennit::net {
namespace {

// Dialling again beats TCP's own back-off after an outage. A peer that has answered gets longer.
constexpr auto kReachLimit = std::chrono::seconds(4);
constexpr auto kAnswerLimit = std::chrono::seconds(20);

}  // namespace

template <class Step>
void Attempt::guarded(Step step) {
  try {
    step();
  } catch (const Unanswered& unanswered) {
    int code = unanswered.code();
    bool lacks_family = route_.remote.is_loopback() && (code == EADDRNOTAVAIL || code == EAFNOSUPPORT);
    bool local = code == EMFILE || code == ENFILE || lacks_family;
    end(local                  ? Outcome::kImpossible
        : code == ECONNREFUSED ? Outcome::kRefused
                               : Outcome::kUnanswered,
        describe_errno(code));
  } catch (...) {
    end(Outcome::kImpossible, current_error().what());
  }
}

void Attempt::start() {
  guarded([&] {
    const Card& peer = link_.peer();
    Descriptor socket =
        route_.shared_memory ? shm::dial(peer.id) : tcp::dial(route_.remote, peer.port, route_.local, route_.device);
    if (!socket) throw Unanswered(errno);
    if (route_.shared_memory && !shm::same_user(socket.get())) fail(Fault::kSystem, "the peer is another user's");
    conversation_.emplace(home_.poller, std::move(socket),
                          [this](uint32_t) { guarded([this] { epoch_ == 0 ? on_challenge() : on_answer(); }); });
  });
}

void Attempt::on_challenge() {
  if (!conversation_->receive(std::as_writable_bytes(std::span(&challenge_, 1)))) return;
  const Card& peer = link_.peer();
  if (!challenge_.comes_from(peer.id)) return end(Outcome::kRefused, "something else listens there");
  observer_.on_reached(*this);
  Descriptor memory;
  if (route_.shared_memory) {
    memory = shm::create_memory(home_.peers);
    memory_ = shm::map_memory(memory);
  }
  epoch_ = random_word();
  Greeting hello{Verdict::kHello, epoch_, link_.peer_session(), link_.terms(), home_.card};
  greeted_at_ = Clock::now();
  conversation_->send(seal(hello, peer.secret, challenge_.nonce), memory.get());
}

void Attempt::on_answer() {
  if (!conversation_->receive(answer_)) return;
  std::optional<Greeting> answer = unseal(answer_, link_.peer().secret, epoch_);
  if (!answer) return end(Outcome::kRefused, "it does not know the job's secret");
  if (answer->card.id != link_.peer().id) return end(Outcome::kRefused, "it answers in another's name");
  if (answer->verdict == Verdict::kCrossed) return end(Outcome::kUnanswered, "it is dialling this rank");
  if (answer->verdict == Verdict::kNoMemory) return end(Outcome::kImpossible, "the peer cannot map shared memory");
  if (answer->verdict != Verdict::kWelcome) {
    link_.fail(Fault::kPeerLost, "it has given this rank up for lost");
    return end(Outcome::kRefused, "the link is gone");
  }
  Descriptor socket = conversation_->finish();
  link_.adopt(route_.shared_memory ? shm::make_rail(home_.poller, std::move(socket), std::move(memory_), true)
                                   : tcp::make_rail(home_.poller, std::move(socket)),
              epoch_, answer->card, answer->terms, Clock::now() - greeted_at_);
  end(Outcome::kAdopted, "");
}

void Attempt::tick(Time now) {
  if (!pending()) return;
  if (now - conversation_->started() > (greeted() ? kAnswerLimit : kReachLimit)) {
    end(Outcome::kUnanswered, "no answer");
  }
}

void Attempt::abandon() {
  if (conversation_) conversation_->finish();
  memory_.reset();
  if (pending()) outcome_ = Outcome::kUnanswered;
}

void Attempt::end(Outcome outcome, const std::string& why) {
  abandon();
  outcome_ = outcome;
  trouble_ = text("{}: {}", describe(route_, link_.peer()), why);
  observer_.on_ended(*this);
}

}  // namespace sennit::net
