// A higher job needs a NIC's way in too, which the lower job fills from hosts that may not know the higher one. So each
// end of a lane tells the other what its own gate says. Reads no clock.
#pragma once

#include <optional>

#include "net/frame.h"
#include "net/sharing/gate.h"

namespace sennit::net::sharing {

// The `shape` of a pulse that has kSharing. Pulses use none of their other fields otherwise.
enum class Topic : uint32_t { kVerdict, kRequest };

// What this end asks of the peer.
class Requester {
 public:
  explicit Requester(Gate& gate) : gate_(gate) {}
  ~Requester() { watch(false); }

  // Nothing is asked of a lane that is not in use.
  void on_traffic(Time now);
  // Must be called often while `watching`.
  void review(Time now);
  bool watching() const { return claimed_since_.has_value(); }
  // Whether the peer was last asked for anything.
  bool asking() const { return asks_yield_ || asks_care_; }

  bool due() const { return due_; }
  Header take_pulse();

 private:
  void watch(bool claimed, Time now = {});

  Gate& gate_;
  Time last_traffic_;
  std::optional<Time> claimed_since_;  // by a higher job
  Time renewal_;
  bool asks_yield_ = false;
  bool asks_care_ = false;
  bool due_ = false;
};

// What the peer has asked of this end. It lapses unless it is renewed.
class Request {
 public:
  void hear(Time now, const Header& pulse);
  Gate::Way way(Time now) const;

  bool has_room() const { return has_room_; }  // of the peer's NIC
  bool has_credit(Time now) { return share_.has_credit(now, least_rate_); }
  void spend(size_t bytes) { share_.spend(bytes); }

 private:
  Time yield_until_;
  Time care_until_;
  bool has_room_ = true;
  double least_rate_ = 0;
  Share share_;
};

}  // namespace sennit::net::sharing
