#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "net/card.h"
#include "net/link/inbox.h"
#include "net/link/lane.h"
#include "net/link/outbox.h"
#include "net/link/pacer.h"

namespace sennit::net {

// What an end of a link tells the other when a rail is made.
struct Terms {
  uint64_t session = 0;  // random per link, so that a link made anew is not taken for the old one
  uint32_t credit = 0;
  Duration heartbeat{};  // how often this end wants to hear from the other
  std::string name;      // host and process
};

// Makes a link's one-sided rails, by talking with its counterpart over the rails that the link has.
class RailMaker {
 public:
  virtual ~RailMaker() = default;
  // The link would be better off with one-sided rails. Called at least once if so.
  virtual void on_wanted() = 0;
  // The bytes are the peer's, so check them.
  virtual void on_talk(std::span<const std::byte> talk) = 0;
  // On return, the peer can write only through rails that the link has adopted.
  virtual void drop_unfinished_rails() = 0;
  // Why the link has had no one-sided rail, though an end insists on one. Empty if that is not so, or not known.
  virtual std::string complaint() const = 0;
};

// All traffic between two endpoints. It outlives its rails: when one breaks, each end stops reading it and tells the
// other how many frames it took (a fence). The rest are sent again on another rail, so nothing is lost or doubled.
class Link final : public ListNode<>,
                   public ListNode<ByEngagement>,
                   public std::enable_shared_from_this<Link>,
                   private Signals {
 public:
  Link(Site& site, Card peer, Terms mine, Duration silence_limit);
  ~Link() override;

  const Card& peer() const { return peer_; }
  const Terms& terms() const { return mine_; }
  uint64_t peer_session() const { return theirs_.session; }
  const Error* failure() const { return failure_ ? &*failure_ : nullptr; }
  bool peer_leaving() const { return peer_leaving_; }
  const std::string& peer_name() const { return theirs_.name; }
  std::string describe() const;
  const Outbox& outbox() const { return outbox_; }
  // Whether the peer has missed heartbeats, or cannot be reached.
  bool silent() const { return silence_ > 2 * mine_.heartbeat; }

  void post(Send& send);
  void post(Receive& receive);
  void cancel(Send& send) {
    outbox_.cancel(send);
    site_.completions.forget(send);
  }
  void cancel(Receive& receive) {
    inbox_.cancel(receive);
    site_.completions.forget(receive);
  }
  void notify(uint32_t mailbox, std::span<const std::byte> notice);
  void purge(uint32_t mailbox);
  std::vector<Header> unmatched() const;
  bool holds_early(const Key& key) const { return inbox_.holds_early(key); }
  // Whether a whole message has arrived for that mailbox, or for any if it is 0, and waits for its receive.
  bool holds_message_for(uint32_t mailbox) const;

  // Whether it has transfers open that show its job to be communicating.
  bool engaged() const { return outbox_.waiting() || (inbox_.waiting() && !receives_stand_); }

  // Hands the rails what they will take.
  void pump();
  void tick(Duration elapsed);
  // Final. `reason` completes "lost PEER: ".
  void fail(Fault fault, const std::string& reason);

  // For whoever makes the rails.
  void adopt(std::unique_ptr<Rail> rail, uint64_t epoch, const Card& peer, const Terms& theirs, Duration round_trip);
  bool connected() const { return primary_ != nullptr; }
  bool has_living_rail(uint64_t epoch) const;
  bool has_proven_rail(uint64_t epoch) const;
  // Whether any living rail is not one-sided.
  bool has_stream() const;
  // Frames have waited for a while, and the peer is heard on no rail.
  bool stalled() const { return stalled_; }
  bool needs_rail() const { return !failure_ && !connected() && (awaited() || undelivered()); }
  bool carries_bulk() const { return carries_bulk_; }
  // Why there is no rail, for the error if there never is one.
  void explain_silence(std::string reason) { silence_reason_ = std::move(reason); }

  // For whoever makes the one-sided rails.
  void set_maker(RailMaker* maker) { maker_ = maker; }
  void talk(std::span<const std::byte> talk);
  void adopt(std::unique_ptr<Rail> rail, uint64_t epoch);
  // Closes a sound rail.
  void retire(uint64_t epoch);
  // No data leaves until there has been such a rail.
  void insist_on_ports() { insists_on_ports_ = awaits_ports_ = true; }
  // There will never be one. `reason` completes "but ".
  void explain_lack_of_ports(std::string reason) { no_ports_reason_ = std::move(reason); }
  // No rail may be made while this holds, since the peer might still write into a withdrawn window.
  bool withdrawing();
  bool carries_direct() const { return carries_direct_; }
  // This end's ports that have a rail.
  PortSet ports(bool with_lately_lost = false) const;

  // For an orderly close: whether a living peer has yet to take something, and the end.
  bool worth_lingering() const;
  void request_acknowledgements();
  void say_goodbye();

  // For its lanes.
  void stir() {
    if (!ListNode<>::linked()) site_.stirred.push_back(*this);
  }
  bool has_queued() const {
    return !signals_.empty() || !stranded_.empty() || outbox_.queued() || credit_due() || has_news();
  }
  uint32_t report_credit() { return reported_credit_ = inbox_.freed(); }
  void on_freed(uint32_t freed) { outbox_.on_freed(freed); }
  void on_acknowledged(const Frame& frame);
  Receive* direct_target(const Header& header) const { return inbox_.direct_target(header); }
  void on_landed(const Header& header, Receive* receive);
  void on_frame(const Header& header, const std::byte* payload, Buffer& holder);
  void on_broken(Lane& lane, const std::string& reason, bool retired = false);

 private:
  void signal(const Header& header, const void* payload, bool prompt) override;
  bool expects_large(const Receive& receive) const override;
  Window expose(Receive& receive) override;
  void withdraw(const Key& key) override;
  void detach(Send& send) override;
  void detach(Receive& receive) override;

  bool awaited() const { return inbox_.waiting() || outbox_.waiting(); }
  bool undelivered() const;
  bool credit_due() const { return inbox_.freed() - reported_credit_ >= inbox_.credit() / 4; }
  bool failing_over() const;

  bool skip_queue(Send& send);
  void note_direct();
  void engage(uint64_t bytes);
  void pump_news();
  void on_news(const Header& pulse);
  size_t eager_limit() const;
  bool primary_takes(size_t payload) { return successor_ == nullptr && primary_->rail().ready(payload); }
  bool has_news() const;
  void pump_signals();
  void pump_stranded();
  bool pump_one_frame(bool fair);
  Lane* lane_for(const Send& send, size_t length);
  template <class Fits>
  Lane* stripe_among(Fits fits, size_t length, bool again = false);
  Lane* lane_with_ports(const Send& send, const Window& target, size_t length, bool again = false);
  void push(Lane& lane, Send& send, size_t limit, bool paced);
  void on_signal(const Header& header, const std::byte* payload);

  template <class Action>
  void for_each_frame(Action action);
  void require_placeable(Send& send);
  void watch_stranded(Duration elapsed);
  void on_withdrawn(const Key& key);

  Lane* lane_of(uint64_t epoch) const;
  bool accepts(uint64_t epoch) const;
  void retire(Lane& lane) { on_broken(lane, "it was retired", true); }
  void choose_primary();
  void make_primary(Lane* lane);
  void fence(uint64_t epoch, uint32_t received, bool retired);
  void on_fence(const Header& header);
  void watch_lanes(Duration elapsed);
  void probe();

  Site& site_;
  Card peer_;
  Terms mine_;
  Terms theirs_;
  std::optional<Error> failure_;

  Inbox inbox_;
  Outbox outbox_;
  List<Frame> signals_;   // and frames to send again
  List<Frame> stranded_;  // frames to send again, which only a one-sided rail can
  uint32_t reported_credit_ = 0;
  Pacer pacer_;
  bool awaits_acknowledgement_ = false;  // before it can send more
  std::vector<Stripe> stripes_;
  bool carries_bulk_ = false;

  bool takes_turns_ = false;     // with other jobs
  bool receives_stand_ = false;  // they are slots, posted while the job still computes
  uint32_t told_news_ = 0;

  // The primary lane carries signals and small messages, which so stay in order. For the same reason a better lane
  // succeeds it only once all its frames have arrived.
  std::vector<std::unique_ptr<Lane>> lanes_;
  Lane* primary_ = nullptr;
  Lane* successor_ = nullptr;
  std::map<uint64_t, bool> fenced_;  // by epoch: whether the peer's fence has come too
  std::string route_;

  RailMaker* maker_ = nullptr;
  bool insists_on_ports_ = false;
  bool awaits_ports_ = false;
  bool was_led_by_ports_ = false;  // a primary lane has been one-sided
  bool carries_direct_ = false;
  bool found_no_port_ = false;  // since the last tick
  Duration stranded_for_{};
  std::string no_ports_reason_;

  Duration silence_limit_;
  Duration silence_{};
  Duration since_alert_ = std::chrono::hours(1);  // from the peer
  bool stalled_ = false;
  Duration since_probe_{};
  std::string silence_reason_;
  bool peer_leaving_ = false;
};

}  // namespace sennit::net
