#include "plugin/rdma_site.h"

#include "net/topology/rdma_ports.h"

namespace sennit::plugin {
namespace {

bool allows_verbs(TransportChoice transport) {
  return transport == TransportChoice::kAuto || transport == TransportChoice::kVerbs;
}

}  // namespace

RdmaSite survey_rdma(const Settings& settings) {
  net::Host host;
  if (allows_verbs(settings.transport)) {
    host.rdma_ports = net::find_rdma_ports(settings.rdma, host.why_no_rdma);
  } else {
    host.why_no_rdma = "SENNIT_TRANSPORT names another transport";
  }
  return rdma_of(host, settings);
}

RdmaSite rdma_of(const net::Host& host, const Settings& settings) {
  RdmaSite site{.active = {}, .ports = host.rdma_ports, .why_no_ports = host.why_no_rdma};
  if (allows_verbs(settings.transport) && !settings.rdma.disabled) {
    site.active = net::active_rdma_devices("", settings.rdma.devices);
  }
  return site;
}

}  // namespace sennit::plugin
