#pragma once

#include <functional>

#include "base/list.h"
#include "net/link/pacer.h"
#include "net/sharing/request.h"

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

  // A turn that waits for something joins `held`, whose owner polls it. `resume` must bring about a pump of the link.
  Turn(Gate& gate, List<Turn>& held, std::function<void()> resume);

  // True for a job that is alone, whose frames need only be counted.
  bool uncontested() const { return !gate_.contested() && !heeds_peer_; }
  void count(size_t bytes) { gate_.count(bytes); }

  bool admits() { return uncontested() || admits_among_rivals(); }
  bool is_open(Time now);
  // Leaves `held` when there is nothing more to wait for.
  void poll(Time now);

  // As of the latest of these calls.
  bool restrained() const { return !uncontested() && way_ != Gate::Way::kFree; }
  bool yields() const { return refused_ && way_ == Gate::Way::kYield; }
  size_t frame_limit() const { return frame_limit_; }

  // A frame with a ticket must ask for its acknowledgement.
  Ticket on_sent(const void* frame, size_t bytes, bool copied = false);
  void on_acknowledged(const void* frame, size_t bytes, Ticket ticket);
  // Its lane has closed, and the frame will not be acknowledged here.
  void on_lost(size_t bytes, Ticket ticket) { on_acknowledged(this, bytes, ticket); }

  void on_idle_round_trip(Duration round_trip) { pacer_.on_idle_round_trip(round_trip); }

  // The two ends' requests of each other.
  void on_data_arrived() {
    if (gate_.contested() || requester_.asking()) note_traffic(Clock::now());
  }
  bool request_due() const { return requester_.due(); }
  Header take_request() { return requester_.take_pulse(); }
  void hear_request(Time now, const Header& pulse);

 private:
  bool admits_among_rivals();
  void note_traffic(Time now);

  Gate& gate_;
  List<Turn>& held_;
  std::function<void()> resume_;
  Pacer pacer_;
  Gate::Way way_ = Gate::Way::kFree;
  size_t frame_limit_ = 0;
  bool refused_ = false;  // a frame waits for it
  Requester requester_{gate_};
  Request request_;
  bool heeds_peer_ = false;
  bool on_own_account_ = true;  // it is restrained by its gate, and not just by the peer
  int restrained_frames_ = 0;
};

}  // namespace sennit::net::sharing
