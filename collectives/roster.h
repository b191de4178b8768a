#pragma once

#include <memory>
#include <vector>

#include "collectives/engine.h"

namespace sennit {

// How one member of a group reaches the others. Links are looked up on first use. Used under the endpoint's lock.
class Roster {
 public:
  explicit Roster(Engine& engine) : engine_(engine) {}

  void set_mailbox(uint32_t mailbox) { mailbox_ = mailbox; }
  void enrol(std::span<const net::Contact> members, int rank) {
    contacts_.assign(members.begin(), members.end());
    links_.assign(members.size(), nullptr);
    rank_ = rank;
  }

  Engine& engine() const { return engine_; }
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(contacts_.size()); }
  uint32_t mailbox() const { return mailbox_; }
  const net::Contact& contact(int peer) const { return contacts_[peer]; }

  // The peers with which messages may go from GPU to GPU. Both ends know. Set before the group is used.
  void set_gpu_direct(std::vector<bool> by_peer) { gpu_direct_ = std::move(by_peer); }
  bool takes_gpu_memory(int peer) const { return any_takes_gpu_memory() && gpu_direct_[peer]; }
  bool any_takes_gpu_memory() const { return !gpu_direct_.empty(); }

  bool has_used(int peer) const { return links_[peer] != nullptr; }
  net::Link& link(int peer) {
    if (!has_used(peer)) links_[peer] = engine_.endpoint().link_to(contacts_[peer].card, mailbox_);
    return *links_[peer];
  }

  void notify(int peer, std::span<const std::byte> notice) {
    engine_.endpoint().notify(link(peer), contacts_[peer].mailbox, notice);
  }

  // -1 if that mailbox at the link's other end is no member's.
  int rank_at(const net::Link& where, uint32_t mailbox) {
    for (int peer = 0; peer < size(); ++peer) {
      if (contacts_[peer].mailbox == mailbox && &link(peer) == &where) return peer;
    }
    return -1;
  }

 private:
  Engine& engine_;
  uint32_t mailbox_ = 0;
  int rank_ = 0;
  std::vector<net::Contact> contacts_;
  std::vector<std::shared_ptr<net::Link>> links_;
  std::vector<bool> gpu_direct_;  // empty if there are none
};

}  // namespace sennit
