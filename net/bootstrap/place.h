#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.h"
#include "net/address.h"

namespace sennit::net::bootstrap {

// Where ranks may meet.
struct Place {
  std::string host;  // a name, or an address without brackets
  uint16_t port = 0;

  // Reads HOST:PORT or [IPV6]:PORT. The error names `source`.
  static Place parse(std::string_view value, std::string_view source);
  std::string to_string() const;
  // Whether the host says so by itself, with no resolver.
  bool is_loopback() const;
};

// A non-blocking TCP socket whose port can be bound again at once. Empty on failure, with errno set.
Descriptor open_stream(int family);

// Listens on loopback alone if the host is a loopback address or "localhost". Otherwise it listens on all addresses of
// both families, since others may know this host by an address that it does not. Empty on failure, with errno set.
Descriptor listen_at(const Place& place);

// Listens at the host's first address alone, or at all for "::". Fills in a port of 0. Throws on failure.
Descriptor listen_only_at(Place& place);

// A caller's address, for people.
std::string origin_of(const SocketAddress& peer);

// Asks the resolver unless the host is an address or "localhost". Throws if there is no answer.
std::vector<SocketAddress> resolve(const Place& place);

}  // namespace sennit::net::bootstrap
