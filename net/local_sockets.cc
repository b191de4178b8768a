#include "net/local_sockets.h"

#include <sys/socket.h>
#include <sys/un.h>

namespace sennit::net {
namespace {

// An abstract name starts with a zero byte, and a path ends with one.
template <class Use>
Descriptor socket_for(std::string_view name, bool abstract, Use use) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  size_t copied = name.copy(address.sun_path + (abstract ? 1 : 0), sizeof address.sun_path - 1);
  size_t length = offsetof(sockaddr_un, sun_path) + 1 + copied;
  Descriptor result = Descriptor::from([] { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (result && use(result.get(), reinterpret_cast<sockaddr*>(&address), length) != 0) result.reset();
  return result;
}

int bind_and_listen(int socket, const sockaddr* address, socklen_t length) {
  return bind(socket, address, length) != 0 ? -1 : listen(socket, SOMAXCONN);
}

}  // namespace

Descriptor listen_locally(std::string_view name) { return socket_for(name, true, bind_and_listen); }
Descriptor dial_locally(std::string_view name) { return socket_for(name, true, connect); }

Descriptor listen_at_path(std::string_view path) { return socket_for(path, false, bind_and_listen); }
Descriptor dial_path(std::string_view path) { return socket_for(path, false, connect); }

std::optional<uid_t> user_at(int socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) return std::nullopt;
  return peer.uid;
}

}  // namespace sennit::net
