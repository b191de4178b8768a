#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/settings.h"
#include "net/address.h"

namespace sennit::net {

// One address of a network interface.
struct InterfaceAddress {
  std::string label;   // the interface's name, or an alias such as eth0:1
  unsigned flags = 0;  // IFF_UP and its kin
  IpAddress address;

  std::string interface() const { return label.substr(0, label.find(':')); }
  bool running() const;
};

// All that the kernel has, usable or not.
std::vector<InterfaceAddress> list_interface_addresses();

// Whether NCCL_SOCKET_IFNAME allows that name.
bool allows_interface(const std::string& name, const Settings& settings);

// Those that are not link-local, and that NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY allow.
std::vector<InterfaceAddress> allowed_addresses(std::span<const InterfaceAddress> all, const Settings& settings);

// The allowed ones that are running. Loopback stays only if it is named or alone. Throws if none is left.
std::vector<InterfaceAddress> select_addresses(std::span<const InterfaceAddress> all, const Settings& settings);

}  // namespace sennit::net
