#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace sennit::net {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = 0;

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
};

// An IPv4 or IPv6 address, with the length of its network's prefix.
struct IpAddress {
  bool v6 = false;
  uint8_t prefix = 0;
  std::array<uint8_t, 16> bytes{};  // IPv4 uses the first four

  static std::optional<IpAddress> from(const sockaddr* address);
  static IpAddress loopback(bool v6);

  size_t size() const { return v6 ? 16 : 4; }
  int family() const { return v6 ? AF_INET6 : AF_INET; }
  bool is_loopback() const;
  bool is_link_local() const;
  bool same_address(const IpAddress& other) const { return v6 == other.v6 && bytes == other.bytes; }
  bool network_contains(const IpAddress& other) const;

  SocketAddress with_port(uint16_t port) const;
  std::string to_string() const;
  std::string to_string(uint16_t port) const;
};

}  // namespace sennit::net
