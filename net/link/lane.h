#pragma once

#include <memory>
#include <string>

#include "base/clock.h"
#include "net/link/site.h"
#include "net/link/striping.h"
#include "net/link/vitals.h"
#include "net/rail.h"

namespace sennit::net {

// A rail as one link uses it: its frame numbers, its acknowledgements, and the frames that it may yet lose.
class Lane final : public RailSink {
 public:
  // Both ends know the rail by `epoch`, which no other rail of the link ever has.
  Lane(Link& link, Site& site, std::unique_ptr<Rail> rail, uint64_t epoch);
  ~Lane() override;

  Rail& rail() { return *rail_; }
  const Rail::Traits& traits() const { return traits_; }
  uint64_t epoch() const { return epoch_; }
  bool alive() const { return alive_; }
  uint32_t received() const { return received_; }
  uint64_t in_flight() const { return in_flight_; }
  List<Frame>& unacknowledged() { return unacknowledged_; }
  Vitals& vitals() { return vitals_; }
  Traffic& traffic() { return traffic_; }
  double speed(Time now) const { return gauge_.speed(now); }

  // Null unless its traffic leaves the host and takes turns with other jobs'.
  sharing::Turn* turn() const { return turn_.get(); }
  void take_turns(sharing::Turnstile& turnstile);
  // Whether a new data frame can go now. Signals, and frames that are sent again, need only a ready rail.
  bool takes_data(size_t payload) { return rail_->ready(payload) && (!turn_ || turn_->admits()); }

  // How it would write that send into that window. Nothing if it cannot.
  std::optional<Placement> placement(const Send& send, const Window& target) const;
  bool borrows_from(const Send& send) const;

  // Sends a frame that will not be needed again.
  void push(Header& header, const std::byte* payload);
  // Sends a frame, and keeps it until it is acknowledged.
  void push(Frame& frame);
  // Says that sennit bounds its bytes in flight.
  void note_pacing();
  void pulse(Kind kind = Kind::kPulse, uint8_t flags = 0);
  // Sends the acknowledgement that is due, if no frame carried it, and flushes the rail.
  void flush();

  // The peer has this many of the lane's frames.
  void acknowledge(uint32_t count);
  // For sending again on another lane. Null if there is none.
  Frame* take_last_unacknowledged();
  void detach(Receive& receive);
  void close();

  // Sends heartbeats and late acknowledgements.
  void tick(Duration elapsed, Duration heartbeat);

  void on_frame(const Header& header, const std::byte* payload) override;
  void begin_frame(const Header& header) override;
  std::byte* landing() override;
  void end_frame() override;
  void on_room() override;
  void on_broken(const std::string& reason) override;

 private:
  // The frame whose payload is coming: straight into a receive, or into `bounce`.
  struct Landing {
    Header header;
    Receive* receive = nullptr;
    Buffer bounce;
    bool direct = false;
  };

  template <class Action>
  void guarded(Action action);
  void stamp(Header& header);
  void accept_header(const Header& header);
  void tell_turn(const Header& header);
  void count_arrival(const Header& header);

  Link& link_;
  Site& site_;
  std::unique_ptr<Rail> rail_;
  Rail::Traits traits_;
  Traffic& traffic_;
  uint64_t epoch_;
  bool alive_ = true;

  uint32_t sent_ = 0;
  uint64_t in_flight_ = 0;
  List<Frame> unacknowledged_;
  bool unflushed_ = false;
  bool paced_ = false;

  uint32_t received_ = 0;
  uint64_t owed_ = 0;  // the weight of the frames that have arrived since the last acknowledgement
  bool pulse_due_ = false;
  Landing landing_;

  Vitals vitals_;
  Gauge gauge_;
  std::unique_ptr<sharing::Turn> turn_;
};

}  // namespace sennit::net
