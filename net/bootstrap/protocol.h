#pragma once

#include <poll.h>

#include <bit>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "net/secrecy.h"

// The rendezvous on the wire. Rank 0 speaks first, so a rank that dials some other service sends it nothing:
//   rank 0  kGreeting, or kNotAdmitted
//   rank    kProof, if the job has a secret
//   rank 0  then kProof, or kNotAdmitted
//   rank    kJoin or kWithdraw
//   rank 0  kOtherJob; or kSeated, and later kResult; or kFailure at any time
// Header, kGreeting, kOtherJob and kFailure are the same in every version, so that a difference can be reported.
namespace sennit::net::bootstrap {

static_assert(std::endian::native == std::endian::little, "structures are sent as they lie in memory");

inline constexpr uint64_t kMagic = 0x7a2d74696e6e6573;  // "sennit-z"
inline constexpr uint32_t kVersion = 1;
inline constexpr int kMostRanks = 1 << 20;
inline constexpr size_t kMostContribution = size_t{1} << 20;
inline constexpr size_t kMostReason = 4096;

enum class Kind : uint32_t {
  kGreeting = 1,  // a nonce, if the job has a secret
  kOtherJob = 2,
  kFailure = 3,   // a Fault as uint32_t, then text
  kJoin = 4,      // an Arrival, then the contribution
  kWithdraw = 5,  // an Arrival, then the reason
  kSeated = 6,
  kResult = 7,  // all contributions
  kProof = 8,
  kNotAdmitted = 9,
};

struct Header {
  uint64_t magic = kMagic;
  uint32_t version = kVersion;
  Kind kind{};
  uint64_t job = 0;  // the hash of the job's name; rank 0 sends 0, and so never gives it away
  uint64_t body_bytes = 0;
};

struct Arrival {
  uint64_t caller = 0;       // tells a rank that dials again from a second one with its number
  uint64_t patience_ms = 0;  // what is left of its start-up limit
  int32_t rank = 0;
  int32_t size = 0;
};

struct Message {
  Header header;
  std::string body;
};

// One rank's call.
struct Request {
  Kind kind = Kind::kJoin;
  uint64_t job = 0;
  Arrival arrival;
  std::string content;  // the contribution, or the reason
  Time start;
  Time deadline;
  std::optional<Secret> secret{};
};

// Encoded once and shared, since rank 0 sends the same result to all.
using Packet = std::shared_ptr<const std::string>;
Packet encode(Kind kind, std::string_view body = {}, uint64_t job = 0);
Packet encode_failure(const Error& error);
Error decode_failure(std::string_view body);

template <class Plain>
std::string bytes_of(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Missing bytes read as zero.
template <class Plain>
Plain read_plain(std::string_view bytes) {
  Plain value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

// Messages over a non-blocking stream, which may still be connecting.
class Channel {
 public:
  explicit Channel(Descriptor stream) : stream_(std::move(stream)) {}

  void send(Packet packet);
  void flush();
  bool flushed() const { return outgoing_.empty(); }

  // The next whole message, if it is there. Anything that is not a message, or has a longer body, ends the channel.
  std::optional<Message> receive(uint64_t most_body_bytes);

  void close(std::string why);
  const Descriptor& stream() const { return stream_; }
  bool open() const { return static_cast<bool>(stream_); }
  const std::string& why_closed() const { return why_closed_; }
  pollfd interest() const;

 private:
  bool fill(size_t bytes);

  Descriptor stream_;
  std::string incoming_;
  std::deque<Packet> outgoing_;
  size_t sent_ = 0;  // of the first packet
  std::string why_closed_;
};

// Sleeps until an event, a signal or that time.
void await(std::span<pollfd> interests, Time until);

}  // namespace sennit::net::bootstrap
