#include "net/topology/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "base/error.h"
#include "base/split.h"

namespace sennit::net {
namespace {

// NCCL_SOCKET_IFNAME as NCCL reads it: [^][=]NAME[:IGNORED],... A value of one character counts as unset.
class NameFilter {
 public:
  explicit NameFilter(std::string_view value) {
    if (value.size() < 2) return;
    excludes_ = value.starts_with('^');
    value.remove_prefix(excludes_ ? 1 : 0);
    exact_ = value.starts_with('=');
    value.remove_prefix(exact_ ? 1 : 0);
    for (const std::string& entry : split(value, ",")) {
      if (!entry.starts_with(':')) names_.push_back(entry.substr(0, entry.find(':')));
    }
  }

  bool allows(const std::string& label) const {
    auto matches = [&](const std::string& name) { return exact_ ? label == name : label.starts_with(name); };
    return (names_.empty() || std::ranges::any_of(names_, matches)) != excludes_;
  }

  bool asks_by_name() const { return !excludes_ && !names_.empty(); }

 private:
  bool excludes_ = false;
  bool exact_ = false;
  std::vector<std::string> names_;
};

bool in_family(const IpAddress& address, AddressFamily family) {
  return family == AddressFamily::kAny || address.v6 == (family == AddressFamily::kIpv6);
}

[[noreturn]] void fail_unmatched(std::span<const InterfaceAddress> all, const Settings& settings) {
  std::string existing;
  for (const InterfaceAddress& entry : all) {
    const char* flaw = entry.address.is_link_local() ? ", link-local" : "";
    append_listed(existing, text("{} ({}{})", printable(entry.label), entry.address.to_string(),
                                 entry.running() ? flaw : ", down"));
  }
  if (existing.empty()) existing = "no interface with an address";
  std::string asked;
  if (!settings.socket_ifname.empty()) asked = text("NCCL_SOCKET_IFNAME='{}'", printable(settings.socket_ifname));
  if (settings.socket_family != AddressFamily::kAny) {
    bool v6 = settings.socket_family == AddressFamily::kIpv6;
    append_listed(asked, v6 ? "NCCL_SOCKET_FAMILY=AF_INET6" : "NCCL_SOCKET_FAMILY=AF_INET", " with ");
  }
  if (asked.empty()) {
    fail(Fault::kSystem, "no network interface is usable; this host has {}. For a local job, run: ip link set lo up",
         existing);
  }
  fail(Fault::kInvalidArgument, "{} matches no usable interface; this host has {}", asked, existing);
}

}  // namespace

bool InterfaceAddress::running() const { return (flags & IFF_UP) != 0 && (flags & IFF_RUNNING) != 0; }

std::vector<InterfaceAddress> list_interface_addresses() {
  ifaddrs* first = nullptr;
  while (getifaddrs(&first) != 0) {
    if (errno != EINTR) fail_system("list the network interfaces");
  }
  std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<InterfaceAddress> all;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    std::optional<IpAddress> address = IpAddress::from(entry->ifa_addr);
    if (!address) continue;
    if (std::optional<IpAddress> mask = IpAddress::from(entry->ifa_netmask)) {
      address->prefix = 0;
      for (uint8_t byte : mask->bytes) address->prefix += std::popcount(byte);
    }
    all.push_back({entry->ifa_name, entry->ifa_flags, *address});
  }
  return all;
}

bool allows_interface(const std::string& name, const Settings& settings) {
  return NameFilter(settings.socket_ifname).allows(name);
}

std::vector<InterfaceAddress> allowed_addresses(std::span<const InterfaceAddress> all, const Settings& settings) {
  NameFilter filter(settings.socket_ifname);
  std::vector<InterfaceAddress> allowed;
  for (const InterfaceAddress& entry : all) {
    const IpAddress& address = entry.address;
    if (!address.is_link_local() && in_family(address, settings.socket_family) && filter.allows(entry.label)) {
      allowed.push_back(entry);
    }
  }
  return allowed;
}

std::vector<InterfaceAddress> select_addresses(std::span<const InterfaceAddress> all, const Settings& settings) {
  std::vector<InterfaceAddress> chosen = allowed_addresses(all, settings);
  std::erase_if(chosen, [](const InterfaceAddress& entry) { return !entry.running(); });
  if (chosen.empty()) fail_unmatched(all, settings);
  auto loopback = [](const InterfaceAddress& entry) { return entry.address.is_loopback(); };
  bool named = NameFilter(settings.socket_ifname).asks_by_name();
  if (!named && !std::ranges::all_of(chosen, loopback)) std::erase_if(chosen, loopback);
  return chosen;
}

}  // namespace sennit::net
