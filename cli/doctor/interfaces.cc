#include "cli/doctor/interfaces.h"

#include <net/if.h>
#include <sys/ioctl.h>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/split.h"

namespace sennit::cli {
namespace {

constexpr const char* kSubject = "interfaces";

Finding examine(const net::Nic& nic, bool best) {
  std::string facts;
  for (const net::IpAddress& address : nic.addresses) append_listed(facts, address.to_string());
  if (nic.speed_mbps > 0) append_listed(facts, text("{} Mb/s", nic.speed_mbps));
  std::string found = text("{}: {}, MTU {}", nic.name, facts, mtu_of(nic.name));
  if (nic.loopback) return {Level::kOk, kSubject, found + "; it reaches only this host"};
  if (!nic.doubtful) return {Level::kOk, kSubject, found};
  if (!best) return {Level::kOk, kSubject, found + "; a last resort, as no device is behind it"};
  return {Level::kWarning, kSubject, found + "; it is the best there is, but no device is behind it",
          "bring up the NIC that leads to the other hosts, or check NCCL_SOCKET_IFNAME"};
}

}  // namespace

// /sys may show another namespace's interfaces.
int mtu_of(const std::string& interface) {
  auto any = Descriptor::from([] { return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  ifreq request{};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  return ioctl(any.get(), SIOCGIFMTU, &request) == 0 ? request.ifr_mtu : 0;
}

net::Host check_interfaces(Settings settings, Findings& findings) try {
  settings.transport = TransportChoice::kTcp;  // RDMA has findings of its own
  net::Host host = net::discover_host(settings);
  for (const net::Nic& nic : host.nics) findings.push_back(examine(nic, &nic == &host.nics.front()));
  return host;
} catch (const Error& error) {
  findings.push_back({Level::kError, kSubject, error.what()});
  return {};
}

}  // namespace sennit::cli
