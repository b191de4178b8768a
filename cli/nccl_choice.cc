#include "cli/nccl_choice.h"

#include <optional>

#include "base/text.h"
#include "plugin/devices.h"

namespace sennit::cli {
namespace {

using plugin::Lookup;
using plugin::value_of;

// The plugin of that kind that NCCL would open, if it is not sennit's.
std::optional<std::string> other_plugin(const Lookup& lookup, const char* variable, bool installed,
                                        std::string_view file) {
  std::string_view named = value_of(lookup, variable);
  if (named.empty()) return installed ? std::optional(text("{} is installed", file)) : std::nullopt;
  return plugin::names_sennit(named) ? std::nullopt : std::optional(text("{}={}", variable, named));
}

// sennit's verbs transport has not run on a hardware NIC, so it replaces NCCL's only on the user's word.
bool wanted_on_rdma(const NcclRequest& request, const Lookup& lookup) {
  return request.verbs || request.settings.transport != TransportChoice::kAuto || plugin::demands_sennit(lookup) ||
         plugin::names_sennit(value_of(lookup, "NCCL_NET_PLUGIN")) ||
         plugin::names_sennit(value_of(lookup, "NCCL_ENV_PLUGIN"));
}

std::optional<std::string> reason_to_leave_alone(const NcclRequest& request, const Lookup& lookup,
                                                 const NcclSite& site) {
  if (plugin::demands_other_net(lookup)) return text("NCCL_NET={}", value_of(lookup, "NCCL_NET"));
  if (site.rdma.ports.empty() && plugin::reason_to_step_aside(site.rdma, lookup)) {
    return text("{} has an active RDMA port that sennit cannot use; NCCL_NET=sennit overrides", site.rdma.any_device());
  }
  if (!site.rdma.ports.empty() && !wanted_on_rdma(request, lookup)) {
    return text("{} has an active RDMA port; --verbs overrides", site.rdma.any_device());
  }
  std::string_view named = value_of(lookup, "NCCL_NET_PLUGIN");
  if (plugin::demands_sennit(lookup) || plugin::names_sennit(named)) return std::nullopt;
  if (!named.empty()) return text("NCCL_NET_PLUGIN={}", named);
  if (plugin::names_sennit(value_of(lookup, "NCCL_ENV_PLUGIN"))) return std::nullopt;

  std::optional<std::string> other = other_plugin(lookup, "NCCL_NET_PLUGIN", site.has_net_plugin, "libnccl-net.so");
  // Another vendor's env plugin may be there to name that vendor's net.
  if (!other && !plugin::holds(lookup, "NCCL_ENV_PLUGIN", "none")) {
    other = other_plugin(lookup, "NCCL_ENV_PLUGIN", site.has_env_plugin, "libnccl-env.so");
  }
  return other ? std::optional(*other + "; NCCL_NET_PLUGIN=sennit overrides") : std::nullopt;
}

std::string describe_net(const plugin::RdmaSite& rdma, const plugin::Offer& offer) {
  if (rdma.ports.empty()) return rdma.active.empty() ? "net" : "net (over TCP)";
  if (offer.gives_up_gpu_direct) return "net (over verbs, giving up GPUDirect)";
  return offer.gpu_direct ? "net (over verbs, with GPUDirect)" : "net (over verbs)";
}

NcclChoice choose_net(const NcclRequest& request, Variables& seen, const NcclSite& site) {
  Lookup lookup = lookup_in(seen);

  NcclChoice choice;
  if (std::optional<std::string> reason = reason_to_leave_alone(request, lookup, site)) {
    choice.summary = text("NCCL is left as it is ({})", *reason);
    return choice;
  }
  choice.uses_sennit = true;
  auto supply = [&](const char* name, const char* value) {
    if (value_of(lookup, name).empty()) choice.defaults[name] = seen[name] = value;
  };

  if (request.reaches_other_hosts && !wanted_on_rdma(request, lookup)) supply(plugin::kSpareRdma, "1");
  supply("NCCL_NET_PLUGIN", plugin::kName);
  // Without it NCCL 2.28 and 2.29 forget the plugin when the last communicator ends.
  supply("NCCL_NET_PLUGIN_REF_COUNT", "1");
  // This makes a failed load an error, but it also forbids stepping aside for RDMA, or for a second plugin.
  bool has_fallback = value_of(lookup, "NCCL_NET_PLUGIN").find(',') != std::string_view::npos;
  bool may_step_aside = request.reaches_other_hosts && request.settings.transport != TransportChoice::kVerbs;
  if (!may_step_aside && !has_fallback) supply("NCCL_NET", plugin::kName);

  // Only sennit's tuner keeps CollNet from the collectives that it would slow down.
  std::optional<std::string> tuner =
      other_plugin(lookup, "NCCL_TUNER_PLUGIN", site.has_tuner_plugin, "libnccl-tuner.so");
  if (!tuner) supply("NCCL_TUNER_PLUGIN", plugin::kName);
  plugin::Offer offer = plugin::choose_offer(site.rdma.ports, request.settings, lookup);
  bool may_have_collnet = request.collnet && offer.collnet;
  if (!tuner && may_have_collnet) supply("NCCL_COLLNET_ENABLE", "1");

  std::string net = describe_net(site.rdma, offer);
  bool collnet = may_have_collnet && plugin::switched_on(lookup, "NCCL_COLLNET_ENABLE", false);
  if (tuner) {
    choice.summary =
        text("NCCL gets sennit's {}{}, but not its tuner ({})", net, collnet ? " and CollNet" : "", *tuner);
  } else {
    choice.summary = text("NCCL gets sennit's {}{}", net, collnet ? ", tuner and CollNet" : " and tuner");
  }
  return choice;
}

// From 2.28 NCCL looks for a profiler in the net plugin too, and an env plugin may name one.
std::optional<std::string> reason_not_to_trace(const Lookup& lookup, const NcclSite& site) {
  if (plugin::names_sennit(value_of(lookup, "NCCL_PROFILER_PLUGIN"))) return std::nullopt;
  auto other = other_plugin(lookup, "NCCL_PROFILER_PLUGIN", site.has_profiler_plugin, "libnccl-profiler.so");
  if (!other && !plugin::holds(lookup, "NCCL_NET_PLUGIN", "none")) {
    other = other_plugin(lookup, "NCCL_NET_PLUGIN", site.has_net_plugin, "libnccl-net.so");
  }
  if (!other && !plugin::holds(lookup, "NCCL_ENV_PLUGIN", "none")) {
    other = other_plugin(lookup, "NCCL_ENV_PLUGIN", site.has_env_plugin, "libnccl-env.so");
  }
  return other;
}

void add_profiler(const Lookup& lookup, const NcclSite& site, NcclChoice& choice) {
  if (std::optional<std::string> reason = reason_not_to_trace(lookup, site)) {
    choice.summary += text("; NCCL's profiler is left as it is ({}; NCCL_PROFILER_PLUGIN=sennit overrides)", *reason);
    return;
  }
  choice.traces = true;
  if (value_of(lookup, "NCCL_PROFILER_PLUGIN").empty()) choice.defaults["NCCL_PROFILER_PLUGIN"] = plugin::kName;
  choice.summary += "; NCCL's collectives are traced";
}

}  // namespace

NcclChoice choose_for_nccl(const NcclRequest& request, const Variables& variables, const NcclSite& site) {
  Variables seen = variables;
  seen.insert(site.from_files.begin(), site.from_files.end());
  NcclChoice choice = choose_net(request, seen, site);
  if (!request.settings.trace.empty()) add_profiler(lookup_in(seen), site, choice);
  return choice;
}

}  // namespace sennit::cli
