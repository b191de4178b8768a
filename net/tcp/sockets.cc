#include "net/tcp/sockets.h"

#include <netinet/in.h>

#include "base/error.h"
#include "net/tcp/congestion.h"

namespace sennit::net::tcp {
namespace {

Descriptor new_socket(const IpAddress& address) {
  auto made = Descriptor::from([&] { return socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (made && address.is_loopback()) use_plainest_control(made.get());
  return made;
}

bool bind_to(const Descriptor& socket, const IpAddress& address, uint16_t port) {
  SocketAddress place = address.with_port(port);
  return bind(socket.get(), place.get(), place.length) == 0;
}

uint16_t port_of(const Descriptor& socket) {
  sockaddr_in6 address{};  // both families keep the port at the same offset
  socklen_t length = sizeof address;
  if (getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &length) != 0) fail_system("read a port");
  return ntohs(address.sin6_port);
}

std::optional<IpAddress> address_by(int (*ask)(int, sockaddr*, socklen_t*), int socket) {
  sockaddr_storage address{};
  socklen_t length = sizeof address;
  if (ask(socket, reinterpret_cast<sockaddr*>(&address), &length) != 0) return std::nullopt;
  return IpAddress::from(reinterpret_cast<sockaddr*>(&address));
}

// Nothing if the port is taken at any of the addresses.
std::optional<Listeners> listen_on(const std::vector<IpAddress>& addresses, uint16_t port) {
  Listeners listeners{port, {}, {}};
  int trouble = EADDRNOTAVAIL;
  for (const IpAddress& address : addresses) {
    Descriptor socket = new_socket(address);
    int on = 1;
    if (socket && setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind_to(socket, address, listeners.port) && ::listen(socket.get(), SOMAXCONN) == 0) {
      listeners.port = port_of(socket);
      listeners.sockets.push_back(std::move(socket));
      listeners.addresses.push_back(address);
      continue;
    }
    trouble = errno;
    if (trouble == EADDRINUSE) return std::nullopt;
    if (trouble != EADDRNOTAVAIL && trouble != EAFNOSUPPORT) break;
  }
  if (listeners.sockets.empty() || (trouble != EADDRNOTAVAIL && trouble != EAFNOSUPPORT)) {
    fail_system(text("listen on TCP port {} (see SENNIT_PORT_RANGE and NCCL_SOCKET_IFNAME)", port), trouble);
  }
  return listeners;
}

}  // namespace

Listeners listen(const std::vector<IpAddress>& addresses, PortRange range) {
  // The port that the kernel picks for the first address may be taken at another.
  constexpr int kTriesAtAnyPort = 100;
  int tries = range.first == 0 ? kTriesAtAnyPort : range.last - range.first + 1;
  for (int i = 0; i < tries; ++i) {
    if (auto listeners = listen_on(addresses, range.first == 0 ? 0 : range.first + i)) return std::move(*listeners);
  }
  if (range.first == 0) fail_system("find a free TCP port", EADDRINUSE);
  fail(Fault::kSystem,
       "every port of SENNIT_PORT_RANGE={}-{} is taken; allow two for each rank on this host, and one more",
       range.first, range.last);
}

Descriptor dial(const IpAddress& remote, uint16_t port, const std::optional<IpAddress>& local,
                const std::string& device) {
  Descriptor socket = new_socket(remote);
  if (!socket) return {};
  if (local) {
    // The address alone does not choose among NICs on one network. Before Linux 5.7 this needs a privilege.
    setsockopt(socket.get(), SOL_SOCKET, SO_BINDTODEVICE, device.c_str(), device.size());
    if (!bind_to(socket, *local, 0)) return {};
  }
  SocketAddress target = remote.with_port(port);
  if (connect(socket.get(), target.get(), target.length) != 0 && errno != EINPROGRESS && errno != EINTR) return {};
  return socket;
}

std::optional<IpAddress> own_address(int socket) { return address_by(getsockname, socket); }
std::optional<IpAddress> peer_address(int socket) { return address_by(getpeername, socket); }

}  // namespace sennit::net::tcp
