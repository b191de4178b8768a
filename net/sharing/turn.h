#pragma once

#include <functional>

#include "base/list.h"
#include "net/link/pacer.h"
#include "net/sharing/gate.h"

namespace sennit::net::sharing {

// Whether a lane may send its next data frame. While a higher job claims the NIC, the lane sends its job's least share
// and times those frames. If they meet no queue, the link has room, and a window opens until they do.
// Used under the endpoint's lock.
class Turn : public ListNode<> {
 public:
  // What a frame was to its turn, from its sending to its acknowledgement or loss.
  struct Ticket {
    bool claims = false;
    bool restrained = false;

    explicit operator bool() const { return claims || restrained; }
  };

  // A turn that refuses joins `held`, whose owner polls it until it is open, and then calls `resume`.
  Turn(Gate& gate, List<Turn>& held, std::function<void()> resume);

  // True for a job that is alone, whose frames need only be counted.
  bool uncontested() const { return !gate_.contested() && !peer_asks_care_; }
  void count(size_t bytes) { gate_.count(bytes); }

  bool admits() { return uncontested() || admits_among_rivals(); }
  bool is_open(Time now);
  void resume() const { resume_(); }

  // As of the latest call of either.
  bool restrained() const { return !uncontested() && way_ != Gate::Way::kFree; }
  bool yields() const { return way_ == Gate::Way::kYield; }
  size_t frame_limit() const { return frame_limit_; }

  // A frame with a ticket must ask for its acknowledgement.
  Ticket on_sent(const void* frame, size_t bytes);
  void on_acknowledged(const void* frame, size_t bytes, Ticket ticket);
  // Its lane has closed, and the frame will not be acknowledged here.
  void on_lost(size_t bytes, Ticket ticket) { on_acknowledged(this, bytes, ticket); }

  void on_idle_round_trip(Duration round_trip) { pacer_.on_idle_round_trip(round_trip); }
  // A higher job at the peer's NIC needs short queues.
  void set_peer_asks_care(bool asks) { peer_asks_care_ = asks; }

 private:
  bool admits_among_rivals();

  Gate& gate_;
  List<Turn>& held_;
  std::function<void()> resume_;
  Pacer pacer_;
  Gate::Way way_ = Gate::Way::kFree;
  size_t frame_limit_ = 0;
  bool peer_asks_care_ = false;
  int restrained_frames_ = 0;
};

}  // namespace sennit::net::sharing
