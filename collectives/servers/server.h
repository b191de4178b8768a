#pragma once

#include <atomic>
#include <list>
#include <string>
#include <thread>

#include "collectives/servers/session.h"
#include "net/bootstrap/door.h"

namespace sennit::servers {

struct ServerOptions {
  std::string address;  // to listen at. If empty: all with a token, and loopback without one
  uint16_t port = 0;    // 0: any that is free
  uint64_t memory = 0;
  int most_groups = 0;
  int speed_mbps = 0;  // 0: what the NICs report
};

// A reduction server: an engine that owns parts of other groups' blocks. It serves from its construction, on threads
// of its own. Its groups outlive it, and do without it.
class Server final : private net::Mailbox, private Session::Listener {
 public:
  // Reads the settings and SENNIT_TOKEN. Throws if it cannot listen, or must not.
  explicit Server(const ServerOptions& options);
  ~Server() override;

  // Where it listens, as for SENNIT_SERVERS if that is one address.
  const net::bootstrap::Place& place() const { return place_; }
  // For people: that, the speed and the limits.
  std::string describe() const;

 private:
  int speed_mbps(bool over_verbs) const;
  void stop();
  void drive();
  std::string admit(std::string_view question, const std::string& origin);
  bool has_room(const Session& session, uint64_t in_use) const;
  void on_change() override;
  void on_tick(Time now) override;

  ServerOptions options_;
  std::optional<net::Secret> token_;
  net::bootstrap::Place place_;
  Descriptor stop_;
  std::unique_ptr<Engine> engine_;
  std::optional<net::bootstrap::Door> door_;
  uint32_t mailbox_ = 0;
  std::list<Session> sessions_;
  bool starting_parts_ = false;
  std::atomic<bool> stopping_{false};
  std::thread doorman_;
  std::thread driver_;
};

}  // namespace sennit::servers
