#include "tests/simulation/network.h"

#include <algorithm>

#include "tests/simulation/socket.h"

namespace sennit::test::simulation {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTimePerByte = 1ns;
constexpr Duration kLongestRetransmission = 200ms;

}  // namespace

net::IpAddress Network::address_of(int host, int nic) {
  return {false, 24, {10, static_cast<uint8_t>(nic), 0, static_cast<uint8_t>(host + 1)}};
}

void Network::transmit(const std::shared_ptr<Connection>& connection, int to, Packet packet) {
  Dice& dice = world_.dice();
  Connection::End& end = connection->ends[to];
  Duration latency = connection->nic >= 0 ? weather_.latency : Duration(2us);
  latency = latency * (dice.one_in(200) ? dice.between(300, 5000) : dice.between(100, 300)) / 100;
  packet.due = world_.now() + latency + kTimePerByte * std::ssize(packet.bytes);
  packet.serial = ++serials_;
  end.held += packet.bytes.size();
  if (end.coming.empty()) schedule(connection, to, packet.due);
  end.coming.push_back(std::move(packet));
}

void Network::schedule(const std::shared_ptr<Connection>& connection, int to, Time due) {
  world_.at(due, [this, connection, to] { carry(connection, to); });
}

void Network::carry(const std::shared_ptr<Connection>& connection, int to) {
  std::deque<Packet>& coming = connection->ends[to].coming;
  if (coming.empty()) return;
  if (Time until = blocked_until(*connection); until > world_.now()) {
    harmed_ = true;
    if (until != Time::max()) schedule(connection, to, until + world_.dice().spread(1us, kLongestRetransmission));
    return;
  }
  Packet packet = std::move(coming.front());
  coming.pop_front();
  if (!coming.empty()) schedule(connection, to, coming.front().due);
  deliver(connection, to, std::move(packet));
}

void Network::deliver(const std::shared_ptr<Connection>& connection, int to, Packet packet) {
  Connection::End& end = connection->ends[to];
  world_.record(packet.bytes.size());
  if (packet.kind == Packet::Kind::kOpen) {
    auto listener = listeners_.find(connection->address);
    if (listener != listeners_.end()) return listener->second->on_call(connection);
    return transmit(connection, 0, {Packet::Kind::kRefusal});
  }
  if (end.socket == nullptr) {
    if (packet.kind == Packet::Kind::kData) transmit(connection, 1 - to, {Packet::Kind::kReset});
    return;
  }
  uint64_t& latest = latest_delivered_[{connection->ends[1 - to].rank, end.rank}];
  overtaken_ += packet.serial < latest ? 1 : 0;
  latest = std::max(latest, packet.serial);
  end.socket->on_packet(std::move(packet));
}

Time Network::blocked_until(const Connection& connection) const {
  Time until = connection.stalled_until;
  for (const Connection::End& end : connection.ends) {
    auto down = down_until_.find({end.host, connection.nic});
    if (down != down_until_.end()) until = std::max(until, down->second);
  }
  return until;
}

std::shared_ptr<Connection> Network::choose_connection(int rank) {
  std::vector<std::shared_ptr<Connection>> idle;
  std::vector<std::shared_ptr<Connection>> busy;
  for (const std::weak_ptr<Connection>& known : connections_) {
    std::shared_ptr<Connection> connection = known.lock();
    if (!connection || !connection->tcp) continue;
    const auto& [first, second] = connection->ends;
    if (first.socket == nullptr || second.socket == nullptr || (first.rank != rank && second.rank != rank)) continue;
    (first.coming.empty() && second.coming.empty() ? idle : busy).push_back(connection);
  }
  const auto& choices = busy.empty() ? idle : busy;
  return choices.empty() ? nullptr : choices[world_.dice().below(choices.size())];
}

void Network::lose_the_latest(Connection::End& end) { end.coming.resize(world_.dice().below(end.coming.size() + 1)); }

// As a firewall does it. The two ends find out at different times.
void Network::reset_connection(int rank) {
  std::shared_ptr<Connection> connection = choose_connection(rank);
  if (!connection) return;
  for (int to : {0, 1}) {
    lose_the_latest(connection->ends[to]);
    transmit(connection, to, {Packet::Kind::kReset});
  }
  harmed_ = true;
}

void Network::stall_connection(int rank, Time until) {
  std::shared_ptr<Connection> connection = choose_connection(rank);
  if (connection) connection->stalled_until = std::max(connection->stalled_until, until);
}

void Network::take_down(int host, int nic, Time until) {
  Time& known = down_until_[{host, nic}];
  known = std::max(known, until);
}

void Network::kill(Process& process) {
  process.killed = harmed_ = true;
  for (const std::shared_ptr<File>& file : process.files) {
    if (auto* socket = dynamic_cast<Socket*>(file.get())) socket->sever();
  }
}

}  // namespace sennit::test::simulation
