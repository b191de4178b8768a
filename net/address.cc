#include "net/address.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>

#include "base/text.h"

namespace sennit::net {

std::optional<IpAddress> IpAddress::from(const sockaddr* address) {
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) return std::nullopt;
  IpAddress result;
  result.v6 = address->sa_family == AF_INET6;
  result.prefix = result.v6 ? 128 : 32;
  size_t offset = result.v6 ? offsetof(sockaddr_in6, sin6_addr) : offsetof(sockaddr_in, sin_addr);
  std::memcpy(result.bytes.data(), reinterpret_cast<const char*>(address) + offset, result.size());
  return result;
}

IpAddress IpAddress::loopback(bool v6) {
  if (v6) return {true, 128, {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
  return {false, 8, {127, 0, 0, 1}};
}

bool IpAddress::is_loopback() const { return loopback(v6).network_contains(*this); }

bool IpAddress::is_link_local() const {
  return v6 ? bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80 : bytes[0] == 169 && bytes[1] == 254;
}

bool IpAddress::network_contains(const IpAddress& other) const {
  if (v6 != other.v6) return false;
  for (size_t bit = 0; bit < std::min<size_t>(prefix, 8 * size()); ++bit) {
    if (((bytes[bit / 8] ^ other.bytes[bit / 8]) & (0x80 >> (bit % 8))) != 0) return false;
  }
  return true;
}

SocketAddress IpAddress::with_port(uint16_t port) const {
  SocketAddress result;
  auto store = [&](const auto& address) {
    std::memcpy(&result.storage, &address, sizeof address);
    result.length = sizeof address;
  };
  if (v6) {
    sockaddr_in6 address{};
    address.sin6_family = AF_INET6;
    address.sin6_port = htons(port);
    std::memcpy(&address.sin6_addr, bytes.data(), size());
    store(address);
  } else {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_port = htons(port);
    std::memcpy(&address.sin_addr, bytes.data(), size());
    store(address);
  }
  return result;
}

std::string IpAddress::to_string() const {
  std::array<char, INET6_ADDRSTRLEN> buffer{};
  inet_ntop(family(), bytes.data(), buffer.data(), buffer.size());
  return buffer.data();
}

std::string IpAddress::to_string(uint16_t port) const {
  return v6 ? text("[{}]:{}", to_string(), port) : text("{}:{}", to_string(), port);
}

}  // namespace sennit::net
