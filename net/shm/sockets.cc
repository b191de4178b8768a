#include "net/shm/sockets.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/text.h"

namespace sennit::net::shm {
namespace {

template <class Use>
Descriptor socket_for(uint64_t endpoint, Use use) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  std::string name = text("sennit-{:016x}", endpoint);
  size_t length = offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, name.size());
  Descriptor result = Descriptor::from([] { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (result && use(result.get(), reinterpret_cast<sockaddr*>(&address), length) != 0) result.reset();
  return result;
}

}  // namespace

Descriptor listen(uint64_t endpoint) {
  return socket_for(endpoint, [](int socket, const sockaddr* address, socklen_t length) {
    return bind(socket, address, length) != 0 ? -1 : ::listen(socket, SOMAXCONN);
  });
}

Descriptor dial(uint64_t endpoint) { return socket_for(endpoint, connect); }

bool same_user(int socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == geteuid();
}

}  // namespace sennit::net::shm
