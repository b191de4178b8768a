#pragma once

#include <optional>
#include <vector>

#include "net/connect/backoff.h"
#include "net/connect/rail_talk.h"
#include "net/link/link.h"

namespace sennit::net {

// The leader's view of which verbs rails a link should have: one for each pairing of own ports, more of them under
// bulk traffic, and one spare while none of those works.
class RailPlan {
 public:
  struct Wanted {
    verbs::Pairing pairing;
    unsigned attempt = 0;
    uint64_t epoch = 0;
  };

  RailPlan(Link& link, int rails_per_pairing) : link_(link), rails_per_pairing_(rails_per_pairing) {}

  // After any change to either end's ports.
  void update(const PortList& mine, const PortList& theirs, bool to_itself);

  // The rails to begin now. Each must end in on_made or on_failed.
  std::vector<Wanted> due(Time now);
  void on_made(uint64_t epoch);
  // A rail that was dropped for no fault of its path is tried again at once.
  void on_failed(uint64_t epoch, bool blameless);

  bool empty() const { return slots_.empty(); }
  // Every pairing that is up has failed since it last worked.
  bool exhausted() const;

 private:
  struct Slot {
    verbs::Pairing pairing;
    int copy = 0;
    bool up = false;
    bool direct = false;  // it can carry GPU memory
    bool pending = false;
    unsigned failures = 0;  // since it last worked
    unsigned attempt = 0;   // of its latest rail
    std::optional<unsigned> good_attempt{};
    uint64_t epoch = 0;
    Backoff backoff{};
  };

  bool usable(const Slot& slot) const { return slot.up && (slot.direct || !link_.carries_direct()); }
  bool alive(const Slot& slot) const { return link_.has_living_rail(slot.epoch); }
  bool needs_spare(Time now);
  Slot* next_spare(Time now);

  Link& link_;
  int rails_per_pairing_;
  std::vector<Slot> slots_;
  std::optional<Time> own_last_alive_;
};

}  // namespace sennit::net
