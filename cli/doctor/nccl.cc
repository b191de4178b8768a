#include <algorithm>

#include "base/split.h"
#include "base/text.h"
#include "cli/doctor/checks.h"
#include "plugin/devices.h"

namespace sennit::cli {
namespace {

Finding examine_gpu_direct(const plugin::RdmaSite& site, const plugin::Offer& offer) {
  constexpr const char* kSubject = "GPUDirect";
  auto any = [&](bool net::RdmaPort::*can) { return std::ranges::any_of(site.ports, can); };
  if (offer.gpu_direct) {
    std::string ways = any(&net::RdmaPort::takes_peer_memory) ? "peer memory" : "";
    if (any(&net::RdmaPort::takes_dma_buffers)) append_listed(ways, "dma-buf", " and ");
    return {Level::kOk, kSubject, "offered to NCCL, by " + ways};
  }
  if (offer.gives_up_gpu_direct)
    return {Level::kWarning, kSubject, offer.reason, "unset SENNIT_COLLNET to have it back"};
  if (site.ports.empty()) return {Level::kOk, kSubject, "not offered: it needs an RDMA port"};
  if (any(&net::RdmaPort::takes_gpu_memory))
    return {Level::kOk, kSubject, "not offered: NCCL_NET_GDR_LEVEL turns it off"};
  return {Level::kOk, kSubject,
          "not offered: it needs NVIDIA's driver, and nvidia_peermem or a NIC that takes dma-buf"};
}

Finding examine_collnet(const plugin::Offer& offer, int devices) {
  constexpr const char* kSubject = "CollNet";
  bool enabled = plugin::switched_on(environment, "NCCL_COLLNET_ENABLE", false);
  if (offer.collnet) {
    return {Level::kOk, kSubject,
            text("{} device{}, which NCCL {}", devices, devices == 1 ? "" : "s",
                 enabled ? "may use" : "uses only under sennit run or with NCCL_COLLNET_ENABLE=1")};
  }
  std::string found = "0 devices: " + offer.reason;
  if (!enabled) return {Level::kOk, kSubject, found};
  return {Level::kWarning, kSubject, found,
          "NCCL_COLLNET_ENABLE has no effect here; unset it, or set SENNIT_COLLNET=on"};
}

}  // namespace

NcclView check_nccl(const plugin::RdmaSite& site, const Settings& settings, Findings& findings) {
  if (std::optional<std::string> reason = plugin::reason_to_step_aside(site, environment)) {
    findings.push_back({Level::kWarning, "NCCL", *reason});
    return {.sennit_is_net = false};
  }
  plugin::Offer offer = plugin::choose_offer(site.ports, settings, environment);
  int devices = offer.collnet ? settings.nccl_devices : 0;
  if (offer.reduces_on_gpu()) devices = static_cast<int>(site.ports.size());
  findings.push_back(examine_gpu_direct(site, offer));
  findings.push_back(examine_collnet(offer, devices));
  return {.has_rdma = !site.ports.empty(), .gpu_direct = offer.gpu_direct, .collnet_devices = devices};
}

}  // namespace sennit::cli
