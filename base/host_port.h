#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sennit {

struct HostPort {
  std::string host;  // a name, or an address without brackets
  uint16_t port = 0;

  bool operator==(const HostPort&) const = default;
};

// Reads HOST:PORT or [IPV6]:PORT.
std::optional<HostPort> parse_host_port(std::string_view value);

inline constexpr uint16_t kServerPort = 29600;
inline constexpr size_t kMostServers = 256;

// The value of SENNIT_SERVERS: such places between commas or blanks. One without a port has kServerPort, and one
// that is repeated counts once.
std::optional<std::vector<HostPort>> parse_server_list(std::string_view value);

}  // namespace sennit
