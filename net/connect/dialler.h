#pragma once

#include <list>
#include <memory>
#include <vector>

#include "net/connect/attempt.h"
#include "net/connect/backoff.h"
#include "net/connect/broker.h"

namespace sennit::net {

// Gets one link its streams. For the first it tries every route, a little apart and round after round, and keeps the
// first that answers. The end that made the first rail adds further streams once bulk traffic appears, and replaces
// those that are lost. Either end tries the other routes when all rails have gone silent.
class Dialler final : private Attempt::Observer {
 public:
  Dialler(Home& home, std::shared_ptr<Link> link) : home_(home), link_(std::move(link)), broker_(home, *link_) {}

  const std::shared_ptr<Link>& link() const { return link_; }

  // Starts whatever attempts are due.
  void advance(Time now);
  void tick(Time now, Duration elapsed);

  // The link has no rail, and a greeting is out that may already have been welcomed.
  bool awaits_only_rail() const;
  // The peer has dialled this end, from that address if over TCP.
  void on_answered(const std::optional<IpAddress>& from, uint64_t epoch);

 private:
  struct Candidate {
    Route route;
    const Attempt* attempt = nullptr;  // while one is pending
    Attempt::Outcome last = Attempt::Outcome::kPending;
    std::string trouble;
  };

  struct Stream {
    Route route;
    uint64_t epoch = 0;                // of its latest rail
    const Attempt* attempt = nullptr;  // while one is pending
    Backoff backoff{};
  };

  void on_reached(Attempt& attempt) override;
  void on_ended(Attempt& attempt) override;

  bool greeting() const;
  bool begin_round(Time now);
  void end_search();
  void abandon_others(const Attempt* kept);
  void judge(const Candidate& candidate);
  std::string troubles() const;
  void widen(Time now);
  void rescue(Time now);
  bool has_stream_to(const IpAddress& remote) const;
  void dial(Stream& stream, Time now);
  void on_stream_ended(const Attempt& attempt);

  Home& home_;
  std::shared_ptr<Link> link_;
  Broker broker_;
  std::list<Attempt> attempts_;
  std::vector<Candidate> candidates_;  // empty while the link has a rail
  size_t next_ = 0;
  int rounds_ = 0;
  Time next_due_;
  std::optional<IpAddress> known_address_;  // where the peer has been found before
  std::vector<Stream> streams_;             // empty unless this end made the first rail
  std::vector<Stream> rescues_;
  std::vector<Stream> answered_;  // the peer's, while they live
  bool widened_ = false;
};

}  // namespace sennit::net
