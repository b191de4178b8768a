#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdio>
#include <deque>
#include <map>
#include <memory>
#include <string>

#include "net/address.h"
#include "tests/simulation/files.h"

namespace sennit::test::simulation {

class Socket;

struct Weather {
  Duration latency{};  // the least; a packet takes up to three times as long, and a rare one fifty times
  size_t window = 0;   // the bytes that a TCP connection holds in each direction
};

// A real descriptor on its way. It cannot be a Descriptor, since the engine receives it under that class's lock.
struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using Attachment = std::unique_ptr<std::FILE, FileCloser>;

struct Packet {
  enum class Kind { kOpen, kRefusal, kData, kEnd, kReset };

  Kind kind = Kind::kData;
  Bytes bytes{};
  Attachment attachment{};
  Time due{};
  uint64_t serial = 0;
};

// Each direction keeps its order. Between connections there is none.
struct Connection {
  struct End {
    Socket* socket = nullptr;  // null before it is opened and after it is closed
    int rank = -1;
    int host = 0;
    std::deque<Packet> coming{};
    size_t held = 0;  // coming or unread
  };

  std::array<End, 2> ends;  // the dialler's first
  std::string address;      // that was dialled
  bool tcp = false;
  int nic = -1;  // -1 within a host
  Time stalled_until{};
};

// Carries packets between simulated sockets, late and in pieces, and does the damage that it is told to.
class Network {
 public:
  Network(World& world, Weather weather) : world_(world), weather_(weather) {}

  static net::IpAddress address_of(int host, int nic);

  // These two take one of the rank's TCP connections, a busy one if there is any.
  void reset_connection(int rank);
  void stall_connection(int rank, Time until);
  // Holds up all that passes through the NIC.
  void take_down(int host, int nic, Time until);
  void kill(Process& process);

  // How many packets came after one that their sender had sent later to the same rank.
  uint64_t overtaken() const { return overtaken_; }
  // Whether any packet was held up or lost, or any process killed.
  bool harmed() const { return harmed_; }

 private:
  friend class Socket;

  std::shared_ptr<Connection> choose_connection(int rank);
  void transmit(const std::shared_ptr<Connection>& connection, int to, Packet packet);
  void schedule(const std::shared_ptr<Connection>& connection, int to, Time due);
  void carry(const std::shared_ptr<Connection>& connection, int to);
  void deliver(const std::shared_ptr<Connection>& connection, int to, Packet packet);
  Time blocked_until(const Connection& connection) const;
  void lose_the_latest(Connection::End& end);

  World& world_;
  Weather weather_;
  std::map<std::string, Socket*> listeners_;  // by the bytes of the address
  std::vector<std::weak_ptr<Connection>> connections_;
  std::map<std::pair<int, int>, Time> down_until_;            // by host and NIC
  std::map<std::pair<int, int>, uint64_t> latest_delivered_;  // by sending and receiving rank
  uint16_t last_port_ = 1024;  // no two hosts share one, so an address names one listener
  uint64_t serials_ = 0;
  uint64_t overtaken_ = 0;
  bool harmed_ = false;
};

}  // namespace sennit::test::simulation
