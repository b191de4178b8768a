#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/error.h"
#include "base/list.h"
#include "net/pinned.h"

namespace sennit::net {

class Link;

// Names one message on a link. A send matches the receive with the same key, in whatever order they are posted.
struct Key {
  uint32_t to = 0;    // the receiver's mailbox
  uint32_t from = 0;  // the sender's mailbox
  uint32_t sequence = 0;
  uint32_t block = 0;
  uint32_t tag = 0;  // below 65536

  bool operator==(const Key&) const = default;
};

// What the two ends must agree on. It means nothing to a link, which only compares it.
struct Signature {
  uint64_t count = 0;
  uint32_t shape = 0;

  bool operator==(const Signature&) const = default;
};

inline constexpr size_t kMaxNoticeBytes = 2048;

// Why a transfer failed.
struct Failure {
  Error error;
  std::optional<Signature> theirs;  // set if the peer's signature differs
};

struct ByKey;

// One posted send or receive. Its poster owns it, fills the public fields, and keeps it and its memory alive until
// one of the two callbacks has run or Endpoint::cancel has returned. It may then be posted again.
// Callbacks run under the endpoint's lock, on whichever thread drives progress, and may post and cancel.
class Transfer : public ListNode<>, public ListNode<ByKey> {
 public:
  Key key;
  Signature signature;

  // From Endpoint::pin, of memory that holds all of `data`. Required for GPU memory; otherwise it saves a look-up.
  Pinned* memory = nullptr;
  // Set at both ends if either's memory may be a GPU's. The message then waits for its grant, however small it is.
  bool direct = false;

  virtual ~Transfer() = default;
  virtual void on_done() = 0;
  virtual void on_failed(const Failure& failure) = 0;

  // True from posting until a callback is due no more.
  bool pending() const { return link_ != nullptr; }
  bool on_gpu() const { return memory != nullptr && memory->on_gpu(); }

 private:
  friend class Completions;
  friend class Lane;
  friend class Link;

  Pinned* pinned() const { return memory != nullptr ? memory : pinned_.get(); }
  Pinned* pin(Pinner& pinner, const std::byte* data, size_t bytes) {
    if (pinned() == nullptr) pinned_ = pinner.pin(data, bytes);
    return pinned();
  }

  std::shared_ptr<Pinned> pinned_;
  Link* link_ = nullptr;
  std::optional<Failure> failure_;
};

// Done once the peer has acknowledged the data, or sennit holds a copy.
class Send : public Transfer {
 public:
  const std::byte* data = nullptr;
  uint64_t size = 0;
  int priority = 0;        // higher goes first, from the next frame on
  uint64_t age = 0;        // among equal priorities, lower goes first
  bool throttled = false;  // its poster bounds the bytes in flight

  uint64_t bytes_moved() const { return settled_; }

 private:
  friend class Outbox;
  uint64_t framed_ = 0;   // bytes handed to rails
  uint64_t settled_ = 0;  // bytes acknowledged or copied
  uint64_t arrival_ = 0;
  Window window_;
  bool granted_ = false;
  bool asked_ = false;
  bool started_ = false;
  bool unwanted_ = false;  // its window was withdrawn
};

// Done once the whole message is in `data`. Nothing past the message's size is touched.
class Receive : public Transfer {
 public:
  std::byte* data = nullptr;
  uint64_t capacity = 0;  // a longer message is a mismatch
  uint64_t size = 0;      // of the message; set when done

  // For a reader that watches flags inside the buffer: each aligned 8-byte word is stored once and whole, and becomes
  // visible only after all earlier words of its 128-byte line.
  bool ordered = false;

  // If a message of this size can go against credit, no grant goes ahead. A large one then waits a round trip.
  uint64_t likely_size = UINT64_MAX;

  uint64_t bytes_moved() const { return landed_; }

  // Offers the whole message while it lies in a transport's memory. Return true to skip the copy into `data`.
  // Must not call the endpoint.
  virtual bool consume(std::span<const std::byte> /*message*/) { return false; }

 private:
  friend class Inbox;
  uint64_t landed_ = 0;
  bool exposed_ = false;  // the sender was given a window
  bool granted_ = false;
  bool asked_ = false;
  bool awaits_ask_ = false;
};

}  // namespace sennit::net
