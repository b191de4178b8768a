#pragma once

#include <thread>

#include "net/connect/routes.h"
#include "net/tcp/sockets.h"

// A timed TCP stream between two hosts. It has sockets of its own, so that one dead path is a result and not the end of
// the doctor's group. Every wait is bounded.
namespace sennit::cli {

struct Probed {
  enum class Outcome : uint8_t { kCarries, kUnreachable, kOnlySmallPackets };

  Outcome outcome = Outcome::kUnreachable;
  double mbps = 0;
  std::string reason{};  // why it is unreachable
};

// Takes the streams of callers that know its token.
class ProbeTarget {
 public:
  // Throws if it cannot listen.
  ProbeTarget(const std::vector<net::IpAddress>& addresses, PortRange ports);

  uint16_t port() const { return listeners_.port; }
  uint64_t token() const { return token_; }

 private:
  void serve(const std::stop_token& stop) const;

  net::tcp::Listeners listeners_;
  uint64_t token_;
  std::jthread thread_;
};

Probed probe(const net::Route& route, uint16_t port, uint64_t token);

}  // namespace sennit::cli
