#include <sys/socket.h>

#include <algorithm>
#include <list>
#include <map>
#include <set>
#include <vector>

#include "base/log.h"
#include "net/bootstrap/holder.h"
#include "net/bootstrap/proof.h"
#include "net/bootstrap/roles.h"

namespace sennit::net::bootstrap {
namespace {

// Connections that have not said who they are, beyond one for each rank. The oldest makes way for the next.
constexpr size_t kSpareConnections = 64;
// Between batches the loop reads, so that a flood cannot push out a rank whose message has come.
constexpr int kAcceptBatch = 16;
constexpr uint64_t kMostPatienceMs = uint64_t{1} << 40;

struct Visitor {
  Channel channel;
  std::string origin;
  uint64_t nonce = 0;    // of the proof that it still owes; 0 if it owes none
  int seat = -1;         // the rank, once it has joined
  bool leaving = false;  // it has its last message, and is dropped when that is sent
};

struct Seat {
  uint64_t caller = 0;
  std::string origin;
  std::string contribution;
  Time deadline;
  int connections = 0;  // a rank may reach us by several addresses at once
};

class Server {
 public:
  Server(const Request& request, const Place& place, Descriptor listener)
      : request_(request),
        place_(place.to_string()),
        own_user_only_(place.is_loopback() && !request.secret),
        listener_(std::move(listener)),
        size_(request.arrival.size) {
    seats_[0] = {request.arrival.caller, "the listening host", request.content, request.deadline, 1};
  }

  std::string run() {
    if (request_.kind == Kind::kWithdraw) refuse_withdrawn(0, request_.content);
    gather();
    if (failure_) {
      Time until = std::min(Clock::now() + kFarewell, first_deadline_);
      while (std::ssize(told_ranks_) < size_ && Clock::now() < until) step(until);
      finish(Clock::now() + kFarewell);
      throw Error(*failure_);
    }
    std::string all;
    for (const auto& [rank, seat] : seats_) all += seat.contribution;
    // First, so that a rank that goes straight on to another rendezvous cannot land in this one.
    listener_.reset();
    dismiss_seated(encode(Kind::kResult, all));
    finish(Clock::now() + std::max(kFarewell, request_.deadline - request_.start));
    return all;
  }

 private:
  void gather() {
    Time warn_at = request_.start + kSilentWait;
    while (!failure_ && std::ssize(seats_) < size_) {
      // The rank that has waited longest ends the wait for all, so that it too learns who is absent.
      first_deadline_ = request_.deadline;
      for (const auto& [rank, seat] : seats_) first_deadline_ = std::min(first_deadline_, seat.deadline);
      if (Clock::now() >= first_deadline_) {
        refuse(Fault::kTimedOut, text("{} of {} did not come to the rendezvous at {} in time (SENNIT_TIMEOUT); check "
                                      "that every rank started and can reach that port",
                                      absent_ranks(), size_, place_));
        return;
      }
      if (Clock::now() >= warn_at) {
        log(LogLevel::kWarn, "still waiting for {} at the rendezvous {}", absent_ranks(), place_);
        warn_at = Time::max();
      }
      step(std::min(first_deadline_, warn_at));
    }
  }

  // Sends what is queued. A rank that does not take it fails by itself, and the others find it missing later.
  void finish(Time until) {
    listener_.reset();
    visitors_.remove_if([](const Visitor& visitor) { return !visitor.leaving; });
    sweep();
    while (!visitors_.empty() && Clock::now() < until) step(until);
  }

  void step(Time until) {
    std::vector<pollfd> interests;
    for (const Visitor& visitor : visitors_) interests.push_back(visitor.channel.interest());
    if (listener_) interests.push_back({listener_.get(), POLLIN, 0});
    await(interests, until);
    auto interest = interests.begin();
    for (Visitor& visitor : visitors_) {
      if ((interest++)->revents != 0) attend(visitor);
    }
    sweep();
    if (listener_ && interests.back().revents != 0) admit();
  }

  void attend(Visitor& visitor) {
    visitor.channel.flush();
    if (std::optional<Message> message = visitor.channel.receive(sizeof(Arrival) + kMostContribution)) {
      if (visitor.seat < 0 && !visitor.leaving) {
        hear(visitor, *message);
      } else {
        visitor.channel.close("it spoke out of turn");
      }
    }
    if (!visitor.channel.open()) vacate(visitor);
  }

  // A rank that leaves may come back, as itself or restarted.
  void vacate(Visitor& visitor) {
    int rank = std::exchange(visitor.seat, -1);
    if (rank >= 0 && --seats_.at(rank).connections == 0) seats_.erase(rank);
  }

  void sweep() {
    visitors_.remove_if([](const Visitor& visitor) {
      return !visitor.channel.open() || (visitor.leaving && visitor.channel.flushed());
    });
  }

  void admit() {
    for (int count = 0; count < kAcceptBatch; ++count) {
      SocketAddress peer{.length = sizeof peer.storage};
      Descriptor stream = Descriptor::from([&] {
        return accept4(listener_.get(), reinterpret_cast<sockaddr*>(&peer.storage), &peer.length,
                       SOCK_NONBLOCK | SOCK_CLOEXEC);
      });
      if (!stream) {
        // accept reports a shortage even with nobody waiting, which only the first call can rule out.
        if (is_shortage(errno) && count == 0) make_room(errno);
        return;
      }
      greet(Channel(std::move(stream)), origin_of(peer));
    }
  }

  void greet(Channel channel, std::string origin) {
    if (own_user_only_ && leads_to_another_user(channel.stream())) return channel.send(encode(Kind::kNotAdmitted));
    if (visitors_.size() >= size_ + kSpareConnections) drop_oldest_stranger();
    uint64_t nonce = request_.secret ? random_word() : 0;
    channel.send(encode(Kind::kGreeting, nonce != 0 ? bytes_of(nonce) : ""));
    if (channel.open()) visitors_.push_back({std::move(channel), std::move(origin), nonce});
  }

  bool drop_oldest_stranger() {
    auto oldest = std::ranges::find_if(visitors_, [](const Visitor& visitor) { return visitor.seat < 0; });
    if (oldest == visitors_.end()) return false;
    visitors_.erase(oldest);
    return true;
  }

  void make_room(int shortage) {
    if (drop_oldest_stranger()) return;
    if (failure_) throw Error(*failure_);
    refuse(Fault::kSystem,
           text("rank 0 cannot hold a connection to each of {} ranks: {}", size_, describe_errno(shortage)));
  }

  static void hear_proof(Visitor& visitor, const Message& message, const Secret& secret) {
    Nonces nonces{visitor.nonce, read_plain<uint64_t>(message.body)};
    if (message.header.kind != Kind::kProof || !is_proof(message.body, secret, Prover::kCaller, nonces)) {
      return dismiss(visitor, encode(Kind::kNotAdmitted));
    }
    visitor.nonce = 0;
    visitor.channel.send(encode(Kind::kProof, prove(secret, Prover::kRankZero, nonces)));
  }

  void hear(Visitor& visitor, const Message& message) {
    if (request_.secret && visitor.nonce != 0) return hear_proof(visitor, message, *request_.secret);
    const Header& header = message.header;
    if (header.job != request_.job) {
      dismiss(visitor, encode(Kind::kOtherJob));
      return;
    }
    if (header.version != kVersion) {
      refuse(Fault::kMismatch, text("a rank at {} speaks version {} of the rendezvous and rank 0 version {}; install "
                                    "the same sennit on every host",
                                    visitor.origin, header.version, kVersion));
      dismiss(visitor, failure_packet_);
      return;
    }
    auto arrival = read_plain<Arrival>(message.body);
    bool sound = (header.kind == Kind::kJoin || header.kind == Kind::kWithdraw) &&
                 message.body.size() >= sizeof arrival && arrival.rank >= 0 && arrival.rank < arrival.size &&
                 arrival.size <= kMostRanks;
    // A caller that already knows of the failure is here for the next rendezvous, and will dial again.
    if (!sound || told_callers_.contains(arrival.caller)) {
      visitor.channel.close("it does not belong here");
      return;
    }
    std::string content = message.body.substr(sizeof arrival);
    if (header.kind == Kind::kWithdraw) refuse_withdrawn(arrival.rank, content);
    check(arrival, visitor.origin, content.size());
    if (failure_) {
      size_ = std::max(size_, arrival.size);
      note_told(arrival.rank, arrival.caller);
      dismiss(visitor, failure_packet_);
    } else {
      give_seat(visitor, arrival, std::move(content));
    }
  }

  void check(const Arrival& arrival, const std::string& origin, size_t bytes) {
    auto taken = seats_.find(arrival.rank);
    if (arrival.size != size_) {
      refuse(Fault::kMismatch, text("rank {} at {} says that the job has {} ranks, and rank 0 says {}", arrival.rank,
                                    origin, arrival.size, size_));
    } else if (taken != seats_.end() && taken->second.caller != arrival.caller) {
      refuse(Fault::kMismatch, text("two processes claim rank {}, at {} and at {}; give each its own rank, and each "
                                    "job its own port",
                                    arrival.rank, taken->second.origin, origin));
    } else if (bytes != request_.content.size()) {
      refuse(Fault::kMismatch, text("rank {} at {} brought {} bytes to the rendezvous and rank 0 brought {}; install "
                                    "the same sennit on every host",
                                    arrival.rank, origin, bytes, request_.content.size()));
    }
  }

  void give_seat(Visitor& visitor, const Arrival& arrival, std::string contribution) {
    Seat& seat = seats_[arrival.rank];
    Time deadline = Clock::now() + std::chrono::milliseconds(std::min(arrival.patience_ms, kMostPatienceMs));
    seat = {arrival.caller, visitor.origin, std::move(contribution), deadline, seat.connections + 1};
    visitor.seat = arrival.rank;
    visitor.channel.send(encode(Kind::kSeated));
  }

  // Only the first failure counts.
  void refuse(Fault fault, const std::string& why) {
    if (failure_) return;
    failure_.emplace(fault, why);
    failure_packet_ = encode_failure(*failure_);
    for (const auto& [rank, seat] : seats_) note_told(rank, seat.caller);
    dismiss_seated(failure_packet_);
  }

  void refuse_withdrawn(int rank, std::string_view reason) {
    refuse(Fault::kPeerLost, text("rank {} cannot start: {}", rank, printable(reason.substr(0, kMostReason))));
  }

  void note_told(int rank, uint64_t caller) {
    told_ranks_.insert(rank);
    told_callers_.insert(caller);
  }

  static void dismiss(Visitor& visitor, const Packet& last) {
    visitor.seat = -1;
    visitor.leaving = true;
    visitor.channel.send(last);
  }

  void dismiss_seated(const Packet& last) {
    for (Visitor& visitor : visitors_) {
      if (visitor.seat >= 0) dismiss(visitor, last);
    }
  }

  std::string absent_ranks() const {
    std::vector<int> absent;
    for (int rank = 0; rank < size_; ++rank) {
      if (!seats_.contains(rank)) absent.push_back(rank);
    }
    return name_ranks(absent);
  }

  const Request& request_;
  std::string place_;
  bool own_user_only_;
  Descriptor listener_;
  int size_;  // after a failure, the largest that any rank claimed
  Time first_deadline_ = request_.deadline;
  std::list<Visitor> visitors_;  // oldest first
  std::map<int, Seat> seats_;
  std::optional<Error> failure_;
  Packet failure_packet_;
  std::set<int> told_ranks_;
  std::set<uint64_t> told_callers_;
};

}  // namespace

std::string serve(const Request& request, const Place& place, Descriptor listener) {
  return Server(request, place, std::move(listener)).run();
}

}  // namespace sennit::net::bootstrap
