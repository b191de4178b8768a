#pragma once

#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "net/connect/dialler.h"
#include "net/link/site.h"

namespace sennit::net {

// An endpoint's listeners and its table of links. A caller counts for nothing until its greeting has been unsealed:
// strangers can fail nothing and take no peer's place, and those that linger are dropped.
class Switchboard {
 public:
  Switchboard(const Settings& settings, const Host& host, Poller& poller, Site& site);

  const Card& card() const { return card_; }

  // Makes the link if there is none, or only a failed one that holds nothing for the mailbox `reader`.
  std::shared_ptr<Link> link_to(const Card& peer, uint32_t reader);
  const std::vector<std::unique_ptr<Dialler>>& diallers() const { return diallers_; }

  // Dials for a link that needs a rail.
  void connect(const Link& link);
  void tick(Time now, Duration elapsed);

  // Null without RDMA.
  verbs::Fabric* fabric() const { return fabric_.get(); }
  const std::string& why_no_fabric() const { return home_.why_no_fabric; }

 private:
  struct Caller {
    std::optional<Conversation> conversation;
    bool shared_memory = false;
    uint64_t nonce = 0;
    SealedGreeting hello{};
  };

  void open_fabric();
  void listen_tcp();
  void listen_shm();
  void add_listener(Descriptor socket, bool shared_memory);
  void accept_callers(Watch& listener, bool shared_memory);
  void hear(Caller& caller);
  void answer(Caller& caller, const Greeting& hello);
  Dialler* dialler_for(const Greeting& hello);
  Dialler& new_link(const Card& peer);
  Dialler* living(uint64_t peer) const;

  Card card_;
  Home home_;
  Site& site_;
  std::unique_ptr<verbs::Fabric> fabric_;
  std::list<Watch> listeners_;
  std::list<Caller> callers_;
  std::vector<std::unique_ptr<Dialler>> diallers_;
  std::unordered_map<uint64_t, Dialler*> by_peer_;
  bool warned_of_accept_ = false;
};

}  // namespace sennit::net
