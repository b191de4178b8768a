#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "net/connect/broker.h"

namespace sennit::fuzz {

// A host's share of a rank, which outlasts the cases. With a device, which is the fake's, it has RDMA.
struct Machine {
  explicit Machine(net::Poller& shared, const std::string& devices = "");

  net::Poller& poller;
  Settings settings;
  net::Host host;
  std::optional<net::verbs::Fabric> fabric;
};

// The memory of one transfer. The test fails if sennit writes beside it, or after it was given back. Under ASan it
// fails for reading too.
class Loan {
 public:
  explicit Loan(size_t bytes);
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan();

  std::span<std::byte> bytes() { return std::span(all_).subspan(kMargin, all_.size() - 2 * kMargin); }
  void give_back();
  bool given_back() const { return given_back_; }

 private:
  static constexpr size_t kMargin = 64;

  std::vector<std::byte> all_;
  bool given_back_ = false;
};

// A transfer that gives its memory back as soon as it ends.
template <class Base>
struct Lent final : Base {
  explicit Lent(size_t bytes) : loan(bytes) {}
  void on_done() override;
  void on_failed(const net::Failure& failure) override;

  Loan loan;
  bool succeeded = false;
  bool intact = false;  // it ended with the bytes that a send of its key and size has
};

// One end of a real link, without an endpoint: it has no thread, no listener and no dialler.
class LinkEnd {
 public:
  static constexpr uint32_t kMailbox = 1;
  static constexpr uint32_t kCredit = uint32_t{256} << 10;

  // Only an end that `brokers` makes verbs rails by itself.
  LinkEnd(Machine& machine, uint64_t id, uint64_t peer, bool brokers);
  ~LinkEnd();

  void adopt(std::unique_ptr<net::Rail> rail, uint64_t epoch);
  Lent<net::Send>& new_send(uint32_t number, size_t size);
  Lent<net::Receive>& new_receive(uint32_t number, size_t capacity);
  template <class Base>
  void cancel(Lent<Base>& transfer) {
    if (!transfer.pending()) return;
    link->cancel(transfer);
    transfer.loan.give_back();
  }

  // What an endpoint does after a poll, and on a tick.
  void settle();
  void tick(Duration elapsed);
  bool any_pending() const { return site_.completions.any_pending(); }

  std::shared_ptr<net::Link> link;
  std::deque<Lent<net::Send>> sends;
  std::deque<Lent<net::Receive>> receives;

 private:
  net::Card card_;
  net::Home home_;
  net::Site site_{-1};
  std::optional<net::Broker> broker_;
};

// The peer's frames are tampered with, and the victim must survive them.
struct LinkPair {
  LinkPair(Machine& victims, Machine& peers, bool victim_leads = true, bool brokers = false)
      : victim(victims, victim_leads ? 1 : 3, 2, brokers), peer(peers, 2, victim_leads ? 1 : 3, brokers) {}

  LinkEnd victim;
  LinkEnd peer;
};

}  // namespace sennit::fuzz
