#include "net/bootstrap/protocol.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <climits>

namespace sennit::net::bootstrap {

Packet encode(Kind kind, std::string_view body, uint64_t job) {
  std::string packet = bytes_of(Header{.kind = kind, .job = job, .body_bytes = body.size()});
  packet += body;
  return std::make_shared<const std::string>(std::move(packet));
}

Packet encode_failure(const Error& error) {
  std::string body = bytes_of(static_cast<uint32_t>(error.fault())) + error.what();
  return encode(Kind::kFailure, std::string_view(body).substr(0, kMostReason));
}

Error decode_failure(std::string_view body) {
  auto code = read_plain<uint32_t>(body);
  bool known = code >= 1 && code <= static_cast<uint32_t>(Fault::kInternal);
  body.remove_prefix(std::min(body.size(), sizeof code));
  return {known ? static_cast<Fault>(code) : Fault::kInternal, printable(body)};
}

void Channel::send(Packet packet) {
  outgoing_.push_back(std::move(packet));
  flush();
}

void Channel::flush() {
  while (open() && !flushed()) {
    std::string_view rest = std::string_view(*outgoing_.front()).substr(sent_);
    ssize_t count = ::send(stream_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0) {
      if (errno != EAGAIN && errno != EINTR) close(describe_errno(errno));
      return;
    }
    sent_ += count;
    if (static_cast<size_t>(count) == rest.size()) {
      outgoing_.pop_front();
      sent_ = 0;
    }
  }
}

// The buffer grows with what arrives, never with what a header claims.
bool Channel::fill(size_t bytes) {
  std::array<char, 16384> buffer{};
  while (open() && incoming_.size() < bytes) {
    ssize_t count = recv(stream_.get(), buffer.data(), std::min(buffer.size(), bytes - incoming_.size()), 0);
    if (count > 0) {
      incoming_.append(buffer.data(), count);
    } else if (count == 0) {
      close("the connection was closed");
    } else if (errno == EAGAIN || errno == EINTR) {
      return false;
    } else {
      close(describe_errno(errno));
    }
  }
  return open();
}

std::optional<Message> Channel::receive(uint64_t most_body_bytes) {
  if (!fill(sizeof(Header))) return std::nullopt;
  auto header = read_plain<Header>(incoming_);
  if (header.magic != kMagic || header.body_bytes > most_body_bytes) close("another program has this port");
  if (!fill(sizeof header + header.body_bytes)) return std::nullopt;
  return Message{header, std::move(std::exchange(incoming_, {}).erase(0, sizeof header))};
}

void Channel::close(std::string why) {
  stream_.reset();
  why_closed_ = std::move(why);
}

pollfd Channel::interest() const {
  return {stream_.get(), static_cast<short>(flushed() ? POLLIN : POLLIN | POLLOUT), 0};
}

void await(std::span<pollfd> interests, Time until) {
  int64_t wait_ms = std::chrono::ceil<std::chrono::milliseconds>(until - Clock::now()).count();
  int ready = poll(interests.data(), interests.size(), static_cast<int>(std::clamp<int64_t>(wait_ms, 0, INT_MAX)));
  if (ready < 0 && errno != EINTR) fail_system("wait at the rendezvous");
}

}  // namespace sennit::net::bootstrap
