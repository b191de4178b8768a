#include "net/bootstrap/place.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>

#include <cerrno>
#include <climits>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "base/host_port.h"

namespace sennit::net::bootstrap {
namespace {

// Empty unless the host says by itself, with no resolver, that it is loopback.
std::vector<IpAddress> literal_loopback(const std::string& host) {
  if (host == "localhost") return {IpAddress::loopback(false), IpAddress::loopback(true)};
  IpAddress address;
  address.v6 = host.find(':') != std::string::npos;
  if (inet_pton(address.family(), host.c_str(), address.bytes.data()) == 1 && address.is_loopback()) return {address};
  return {};
}

Descriptor listen_on(const IpAddress& address, uint16_t port) {
  Descriptor listener = open_stream(address.family());
  if (!listener) return {};
  int off = 0;
  if (address.v6 && setsockopt(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off) != 0) return {};
  SocketAddress local = address.with_port(port);
  // The kernel cuts the backlog down to its own limit.
  if (bind(listener.get(), local.get(), local.length) != 0 || listen(listener.get(), INT_MAX) != 0) return {};
  return listener;
}

}  // namespace

Place Place::parse(std::string_view value, std::string_view source) {
  std::optional<HostPort> place = parse_host_port(value);
  if (!place) {
    fail(Fault::kInvalidArgument, "{} gives '{}', which is not HOST:PORT or [IPV6]:PORT with a port from 1 to 65535",
         source, printable(value));
  }
  return {place->host, place->port};
}

std::string Place::to_string() const {
  return host.find(':') != std::string::npos ? text("[{}]:{}", host, port) : text("{}:{}", host, port);
}

bool Place::is_loopback() const { return !literal_loopback(host).empty(); }

Descriptor open_stream(int family) {
  Descriptor stream = Descriptor::from([&] { return socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  int on = 1;
  if (stream && setsockopt(stream.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0) return {};
  return stream;
}

Descriptor listen_at(const Place& place) {
  std::vector<IpAddress> addresses = literal_loopback(place.host);
  if (addresses.empty()) addresses = {IpAddress{.v6 = true}, IpAddress{.v6 = false}};
  for (const IpAddress& address : addresses) {
    Descriptor listener = listen_on(address, place.port);
    if (listener || errno == EADDRINUSE) return listener;
  }
  return {};
}

Descriptor listen_only_at(Place& place) {
  Descriptor listener;
  if (place.host == "::") {
    listener = listen_at(place);
  } else {
    listener =
        listen_on(IpAddress::from(resolve(place).front().get()).value_or(IpAddress::loopback(false)), place.port);
  }
  SocketAddress local{.length = sizeof local.storage};
  if (!listener || getsockname(listener.get(), reinterpret_cast<sockaddr*>(&local.storage), &local.length) != 0) {
    fail(Fault::kSystem, "cannot listen at {}: {}; choose another {}", printable(place.to_string()),
         describe_errno(errno), errno == EADDRINUSE || errno == EACCES ? "port" : "address");
  }
  place.port = ntohs(reinterpret_cast<const sockaddr_in*>(local.get())->sin_port);  // where IPv6 has it too
  return listener;
}

std::string origin_of(const SocketAddress& peer) {
  constexpr std::string_view kMappedIpv4 = "::ffff:";
  std::string address = IpAddress::from(peer.get()).value_or(IpAddress{}).to_string();
  return address.starts_with(kMappedIpv4) ? address.substr(kMappedIpv4.size()) : address;
}

std::vector<SocketAddress> resolve(const Place& place) {
  std::vector<SocketAddress> found;
  for (const IpAddress& address : literal_loopback(place.host)) found.push_back(address.with_port(place.port));
  if (!found.empty()) return found;
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  hints.ai_flags = AI_NUMERICSERV;
  addrinfo* first = nullptr;
  int status = getaddrinfo(place.host.c_str(), std::to_string(place.port).c_str(), &hints, &first);
  if (status != 0) {
    fail(Fault::kSystem, "cannot resolve the name: {}",
         status == EAI_SYSTEM ? describe_errno(errno) : gai_strerror(status));
  }
  std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    SocketAddress& address = found.emplace_back();
    std::memcpy(&address.storage, entry->ai_addr, entry->ai_addrlen);
    address.length = entry->ai_addrlen;
  }
  return found;
}

}  // namespace sennit::net::bootstrap
