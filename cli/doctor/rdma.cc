#include <span>

#include "base/error.h"
#include "base/split.h"
#include "cli/doctor/checks.h"
#include "net/topology/rdma_ports.h"

namespace sennit::cli {
namespace {

constexpr const char* kSubject = "RDMA";

Finding examine(const net::RdmaPort& port, const RdmaSettings& settings) {
  net::PortAddress address = net::address_of(net::open_rdma_device(port.device).get(), port, settings);
  if (address.gid_count == 0) return {Level::kWarning, kSubject, port.name() + " has just gone down", "check its link"};
  std::string facts = port.infiniband ? text("InfiniBand, LID {}", address.lid) : "RoCE";
  append_listed(facts, text("{} Mb/s, MTU {}", port.speed_mbps, 128 << address.mtu));
  for (const net::PortAddress::Gid& gid : std::span(address.gids).first(address.gid_count)) {
    std::string version = port.infiniband ? "" : text(", v{}", gid.version);
    append_listed(facts, text("GID {} ({}{})", gid.index, net::describe(gid), version));
  }
  return {Level::kOk, kSubject, text("{} is active: {}", port.name(), facts)};
}

Finding explain_absence(const plugin::RdmaSite& site, const Settings& settings) {
  std::string found = "no port is usable: " + site.why_no_ports;
  if (settings.transport == TransportChoice::kVerbs) {
    return {Level::kError, kSubject, found, "mend that, or unset SENNIT_TRANSPORT=verbs, which allows nothing else"};
  }
  if (site.active.empty()) return {Level::kOk, kSubject, found};
  return {Level::kWarning, kSubject, text("{} is active, but {}", site.active.front(), found),
          "mend that, or sennit's own traffic goes over TCP"};
}

}  // namespace

void check_rdma(const plugin::RdmaSite& site, const Settings& settings, Findings& findings) {
  if (site.ports.empty()) findings.push_back(explain_absence(site, settings));
  for (const net::RdmaPort& port : site.ports) {
    try {
      findings.push_back(examine(port, settings.rdma));
    } catch (const Error& error) {
      findings.push_back(
          {Level::kError, kSubject, error.what(), "check the NIC's driver, or leave it out with NCCL_IB_HCA"});
    }
  }
}

}  // namespace sennit::cli
