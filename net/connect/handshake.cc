#include "net/connect/handshake.h"

#include <bit>
#include <cstring>

namespace sennit::net {
namespace {

struct Body {
  Verdict verdict = Verdict::kHello;
  uint32_t credit = 0;
  uint64_t epoch = 0;
  uint64_t peer_session = 0;
  uint64_t session = 0;
  int64_t heartbeat_ms = 0;
  std::array<char, 96> name{};
  std::array<std::byte, 480> contact{};
};

struct Envelope {
  uint64_t salt = 0;
  std::array<uint64_t, sizeof(Body) / 8> hidden{};
  std::array<uint64_t, 2> signature{};
};
static_assert(sizeof(Envelope) == sizeof(SealedGreeting));

enum Purpose : uint64_t { kHiding, kSigning };

uint64_t derive(const Secret& secret, uint64_t nonce, uint64_t salt, Purpose purpose, uint64_t index) {
  std::array<uint64_t, 4> words = {nonce, salt, purpose, index};
  return keyed_hash(secret, std::as_bytes(std::span(words)));
}

void toggle_hiding(Envelope& envelope, const Secret& secret, uint64_t nonce) {
  for (size_t i = 0; i < envelope.hidden.size(); ++i) {
    envelope.hidden[i] ^= derive(secret, nonce, envelope.salt, kHiding, i);
  }
}

uint64_t signature_of(const Envelope& envelope, const Secret& secret, uint64_t nonce, uint64_t half) {
  Secret key = {derive(secret, nonce, envelope.salt, kSigning, 2 * half),
                derive(secret, nonce, envelope.salt, kSigning, 2 * half + 1)};
  return keyed_hash(key, std::as_bytes(std::span(envelope.hidden)));
}

}  // namespace

SealedGreeting seal(const Greeting& greeting, const Secret& secret, uint64_t nonce) {
  Body body{.verdict = greeting.verdict,
            .credit = greeting.terms.credit,
            .epoch = greeting.epoch,
            .peer_session = greeting.peer_session,
            .session = greeting.terms.session,
            .heartbeat_ms = std::chrono::duration_cast<std::chrono::milliseconds>(greeting.terms.heartbeat).count()};
  greeting.terms.name.copy(body.name.data(), body.name.size());
  encode_contact({greeting.card, 0}, body.contact);
  Envelope envelope{.salt = random_word(), .hidden = std::bit_cast<decltype(Envelope::hidden)>(body)};
  toggle_hiding(envelope, secret, nonce);
  envelope.signature = {signature_of(envelope, secret, nonce, 0), signature_of(envelope, secret, nonce, 1)};
  return std::bit_cast<SealedGreeting>(envelope);
}

std::optional<Greeting> unseal(const SealedGreeting& sealed, const Secret& secret, uint64_t nonce) {
  auto envelope = std::bit_cast<Envelope>(sealed);
  uint64_t difference = (envelope.signature[0] ^ signature_of(envelope, secret, nonce, 0)) |
                        (envelope.signature[1] ^ signature_of(envelope, secret, nonce, 1));
  if (difference != 0) return std::nullopt;
  toggle_hiding(envelope, secret, nonce);
  auto body = std::bit_cast<Body>(envelope.hidden);
  Terms terms{body.session, body.credit, std::chrono::milliseconds(std::clamp<int64_t>(body.heartbeat_ms, 1, 60'000)),
              printable({body.name.data(), strnlen(body.name.data(), body.name.size())})};
  return Greeting{body.verdict, body.epoch, body.peer_session, std::move(terms), decode_contact(body.contact).card};
}

}  // namespace sennit::net
