#include "net/connect/rail_plan.h"

#include <algorithm>

namespace sennit::net {
namespace {

// A lost rail has this long to come back before a spare is made beside it.
constexpr auto kHeadStart = std::chrono::milliseconds(250);

}  // namespace

void RailPlan::update(const PortList& mine, const PortList& theirs, bool to_itself) {
  std::vector<Slot> earlier = std::exchange(slots_, {});
  for (const verbs::Pairing& pairing : verbs::pair_ports(mine.all(), mine.own, theirs.all(), theirs.own)) {
    if (to_itself && pairing.mine != pairing.theirs) continue;
    for (int copy = 0; copy < (pairing.spare ? 1 : rails_per_pairing_); ++copy) {
      auto known = std::ranges::find_if(earlier, [&](const Slot& s) { return s.pairing == pairing && s.copy == copy; });
      Slot& slot = slots_.emplace_back(known != earlier.end() ? *known : Slot{.pairing = pairing, .copy = copy});
      if (known != earlier.end()) earlier.erase(known);
      slot.up = mine.is_up(pairing.mine) && theirs.is_up(pairing.theirs);
      slot.direct = std::cmp_less(pairing.mine, verbs::Fabric::direct_ports(mine.own, mine.count)) &&
                    std::cmp_less(pairing.theirs, verbs::Fabric::direct_ports(theirs.own, theirs.count));
      slot.backoff.hurry();
    }
  }
  for (const Slot& dropped : earlier) link_.retire(dropped.epoch);
}

bool RailPlan::needs_spare(Time now) {
  auto own = [&](const Slot& slot) { return !slot.pairing.spare && usable(slot); };
  if (std::ranges::any_of(slots_, [&](const Slot& slot) { return own(slot) && alive(slot); })) {
    own_last_alive_ = now;
    return false;
  }
  if (own_last_alive_ && now - *own_last_alive_ >= kHeadStart) return true;
  return std::ranges::none_of(slots_,
                              [&](const Slot& slot) { return own(slot) && slot.copy == 0 && slot.failures == 0; });
}

// One at a time, and those that have not failed first.
RailPlan::Slot* RailPlan::next_spare(Time now) {
  Slot* next = nullptr;
  for (Slot& slot : slots_) {
    if (!slot.pairing.spare || !usable(slot)) continue;
    if (slot.pending || alive(slot)) return nullptr;
    if (slot.backoff.due(now) && (next == nullptr || slot.failures < next->failures)) next = &slot;
  }
  return next;
}

std::vector<RailPlan::Wanted> RailPlan::due(Time now) {
  std::vector<Wanted> wanted;
  Slot* spare = needs_spare(now) ? next_spare(now) : nullptr;
  bool own_alive = own_last_alive_ == now;
  const Slot* first_copy = nullptr;
  for (Slot& slot : slots_) {
    if (slot.copy == 0) first_copy = &slot;
    if (slot.pairing.spare && own_alive) link_.retire(slot.epoch);
    if (link_.has_proven_rail(slot.epoch)) slot.backoff.on_proven();
    bool wants = slot.pairing.spare ? &slot == spare : slot.copy == 0 || (link_.carries_bulk() && alive(*first_copy));
    if (!wants || !usable(slot) || slot.pending || alive(slot) || !slot.backoff.due(now)) continue;
    slot.pending = true;
    slot.epoch = random_word();
    slot.backoff.on_dial(now);
    // Addresses that have worked get every other try.
    slot.attempt = slot.good_attempt ? *slot.good_attempt + slot.failures % 2 * (slot.failures + 1) / 2 : slot.failures;
    if (slot.copy > 0) slot.attempt = first_copy->attempt;
    wanted.push_back({slot.pairing, slot.attempt, slot.epoch});
  }
  return wanted;
}

void RailPlan::on_made(uint64_t epoch) {
  auto slot = std::ranges::find(slots_, epoch, &Slot::epoch);
  if (slot == slots_.end()) return;
  slot->pending = false;
  slot->failures = 0;
  slot->good_attempt = slot->attempt;
  slot->backoff.on_connected();
}

void RailPlan::on_failed(uint64_t epoch, bool blameless) {
  auto slot = std::ranges::find(slots_, epoch, &Slot::epoch);
  if (slot == slots_.end()) return;
  slot->pending = false;
  if (blameless) return slot->backoff.hurry();
  ++slot->failures;
  slot->backoff.on_failed();
}

bool RailPlan::exhausted() const {
  return std::ranges::none_of(slots_,
                              [&](const Slot& slot) { return slot.copy == 0 && usable(slot) && slot.failures == 0; });
}

}  // namespace sennit::net
