#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "base/settings.h"
#include "net/address.h"

namespace sennit::net::tcp {

struct Listeners {
  uint16_t port = 0;
  std::vector<Descriptor> sockets;
  std::vector<IpAddress> addresses;
};

// Listens on one port of the range, at each of the addresses that can be bound. Throws if there is none.
Listeners listen(const std::vector<IpAddress>& addresses, PortRange range);

// Starts to connect. Empty, with errno set, if that fails at once.
Descriptor dial(const IpAddress& remote, uint16_t port, const std::optional<IpAddress>& local,
                const std::string& device);

std::optional<IpAddress> own_address(int socket);
std::optional<IpAddress> peer_address(int socket);

}  // namespace sennit::net::tcp
