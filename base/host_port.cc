#include "base/host_port.h"

#include <algorithm>
#include <cstring>

#include "base/split.h"
#include "base/text.h"

namespace sennit {

std::optional<HostPort> parse_host_port(std::string_view value) {
  size_t colon = value.rfind(':');
  std::string_view host = value.substr(0, colon);
  int64_t port = colon == std::string_view::npos ? 0 : parse_integer(value.substr(colon + 1)).value_or(0);
  bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  bool plain = std::ranges::all_of(host, [&](char letter) {
    return letter > ' ' && letter < 0x7f && std::strchr(bracketed ? "[]/," : "[]/,:", letter) == nullptr;
  });
  if (host.empty() || !plain || port < 1 || port > UINT16_MAX) return std::nullopt;
  return HostPort{std::string(host), static_cast<uint16_t>(port)};
}

std::optional<std::vector<HostPort>> parse_server_list(std::string_view value) {
  std::vector<HostPort> servers;
  for (const std::string& item : split(value, ", \t\r\n")) {
    bool has_port = item.find(':') != std::string::npos && !item.ends_with(']');
    std::optional<HostPort> server = parse_host_port(has_port ? item : text("{}:{}", item, kServerPort));
    if (!server) return std::nullopt;
    if (std::ranges::count(servers, *server) == 0) servers.push_back(*server);
    if (servers.size() > kMostServers) return std::nullopt;
  }
  return servers;
}

}  // namespace sennit
