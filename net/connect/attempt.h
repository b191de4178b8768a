#pragma once

#include <memory>

#include "net/connect/conversation.h"
#include "net/connect/handshake.h"
#include "net/connect/routes.h"
#include "net/shm/segment.h"
#include "net/verbs/fabric.h"

namespace sennit::net {

// What dialling and answering need to know of their own endpoint.
struct Home {
  const Settings& settings;
  const Host& host;
  const Card& card;
  Poller& poller;
  verbs::Fabric* fabric;  // null without RDMA
  std::string why_no_fabric;
  size_t peers = 0;
};

// The dialling side of one handshake. If it succeeds, the link has a new rail.
class Attempt {
 public:
  enum class Outcome {
    kPending,
    kAdopted,
    kRefused,     // nothing of this job's listens there
    kUnanswered,  // may work later
    kImpossible,  // this host lacks something
  };

  class Observer {
   public:
    virtual ~Observer() = default;
    // The right endpoint has answered, and is about to be greeted.
    virtual void on_reached(Attempt& attempt) = 0;
    virtual void on_ended(Attempt& attempt) = 0;
  };

  Attempt(Home& home, Link& link, Route route, Observer& observer)
      : home_(home), link_(link), route_(std::move(route)), observer_(observer) {}

  // The observer may hear of the end before this returns.
  void start();
  // Gives up if it has taken too long.
  void tick(Time now);
  // Ends it without a word to the observer.
  void abandon();

  const Route& route() const { return route_; }
  Outcome outcome() const { return outcome_; }
  uint64_t epoch() const { return epoch_; }
  bool pending() const { return outcome_ == Outcome::kPending; }
  bool greeted() const { return pending() && epoch_ != 0; }
  // The address and what went wrong there.
  const std::string& trouble() const { return trouble_; }

 private:
  template <class Step>
  void guarded(Step step);
  void on_challenge();
  void on_answer();
  void end(Outcome outcome, const std::string& why);

  Home& home_;
  Link& link_;
  Route route_;
  Observer& observer_;
  Outcome outcome_ = Outcome::kPending;
  std::string trouble_;
  std::optional<Conversation> conversation_;
  Challenge challenge_;
  SealedGreeting answer_{};
  uint64_t epoch_ = 0;
  Time greeted_at_;
  std::unique_ptr<shm::Segment> memory_;
};

}  // namespace sennit::net
