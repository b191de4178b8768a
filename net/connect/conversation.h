#pragma once

#include <span>

#include "base/clock.h"
#include "net/progress/poller.h"

namespace sennit::net {

// The fixed-size messages of a handshake, over a fresh TCP or Unix stream. Failures throw.
class Conversation {
 public:
  Conversation(Poller& poller, Descriptor socket, Watch::Handler on_event)
      : watch_(poller, std::move(socket), Watch::Pace::kEveryPass, std::move(on_event)) {}

  bool open() const { return static_cast<bool>(watch_); }
  int socket() const { return watch_.get(); }
  Time started() const { return started_; }

  // `attachment`, unless -1, is a descriptor to pass along.
  void send(std::span<const std::byte> message, int attachment = -1);

  // Goes on filling `message`, and never reads past it. True once it is whole.
  bool receive(std::span<std::byte> message);

  Descriptor take_attachment() { return std::move(attachment_); }
  Descriptor finish() { return watch_.release(); }

 private:
  Watch watch_;
  Time started_ = Clock::now();
  size_t received_ = 0;
  Descriptor attachment_;
};

// What a conversation throws when the other end is not there. Other failures are this host's.
class Unanswered : public std::exception {
 public:
  explicit Unanswered(int code) : code_(code) {}
  int code() const { return code_; }

 private:
  int code_;
};

}  // namespace sennit::net
