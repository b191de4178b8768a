#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collectives/engine.h"
#include "collectives/server_set.h"
#include "collectives/servers/messages.h"

namespace sennit {

// How one member of a group reaches the others, and after them its reduction servers. Links are looked up on first use.
// Used under the endpoint's lock.
class Roster {
 public:
  explicit Roster(Engine& engine) : engine_(engine) {}

  void set_mailbox(uint32_t mailbox) { mailbox_ = mailbox; }
  void enrol(std::span<const net::Contact> members, int rank) {
    contacts_.assign(members.begin(), members.end());
    links_.assign(members.size(), nullptr);
    rank_ = rank;
    size_ = static_cast<int>(members.size());
  }
  // For a server, which knows its peers only by the links that they came on.
  void seat(int peer, std::shared_ptr<net::Link> link, uint32_t mailbox) {
    links_[peer] = std::move(link);
    contacts_[peer].mailbox = mailbox;
  }

  Engine& engine() const { return engine_; }
  int rank() const { return rank_; }
  int size() const { return size_; }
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

  void add_server(net::Contact contact, std::string name) {
    contacts_.push_back(std::move(contact));
    links_.emplace_back();
    server_names_.push_back(std::move(name));
  }
  void set_seat(std::optional<int> seat) { seat_ = seat; }
  bool is_server(int peer) const { return peer >= size_; }
  const std::string& server_name(int peer) const { return server_names_[peer - size_]; }

  // Does nothing on a rank that has no seat.
  void tell_server(int peer, servers::Order order) {
    if (!seat_) return;
    order.seat = *seat_;
    order.mailbox = mailbox_;
    notify(peer, std::as_bytes(std::span(&order, 1)));
  }

  const ServerSet& given_up() const { return given_up_; }
  bool has_given_up(int peer) const { return given_up_[peer - size_]; }
  // False if it had been already.
  bool give_up(int peer) {
    if (has_given_up(peer)) return false;
    given_up_.set(peer - size_);
    tell_server(peer, {.kind = servers::Order::Kind::kLeave});
    return true;
  }

 private:
  Engine& engine_;
  uint32_t mailbox_ = 0;
  int rank_ = 0;
  int size_ = 0;
  std::vector<net::Contact> contacts_;
  std::vector<std::shared_ptr<net::Link>> links_;
  std::vector<bool> gpu_direct_;  // empty if there are none
  std::vector<std::string> server_names_;
  std::optional<int> seat_;
  ServerSet given_up_;
};

}  // namespace sennit
