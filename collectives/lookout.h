#pragma once

#include <memory>
#include <vector>

#include "collectives/operation.h"

namespace sennit {

// Finds a sender for each receive from any rank, which then goes on as an ordinary receive. Senders need not know: a
// message, or the request to send one, waits at its link until a receive matches it. Used under the endpoint's lock.
class Lookout {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    // The sequence number that the next receive from that peer would get.
    virtual uint32_t next_receive(int peer, uint32_t tag) const = 0;
    virtual void on_sender_found(Operation& receive, int peer) = 0;
    // A member died, or the last other one has left. Must call `stop`.
    virtual void on_senders_lost(const Operation& receive, const Setback& setback) = 0;
  };

  Lookout(Roster& roster, Listener& listener);
  ~Lookout();

  void add(Operation& receive);
  bool waiting() const { return !receives_.empty(); }

  // Gives the messages that have come to the oldest receives with their tags.
  void match();

  // Forgets every receive.
  void stop();

 private:
  class Sentry;

  net::Endpoint& endpoint() const { return roster_.engine().endpoint(); }
  net::Key key_from(int peer, uint32_t sequence, uint32_t tag) const;
  int sender_for(uint32_t tag);
  void post_sentries();
  void on_gone(int peer, const net::Failure& failure);

  Roster& roster_;
  Listener& listener_;
  List<Operation, ByAge> receives_;
  std::vector<std::unique_ptr<Sentry>> sentries_;  // one for each other member
  bool on_guard_ = false;
  int last_sender_ = 0;
};

}  // namespace sennit
