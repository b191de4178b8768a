#include "plugin/policy.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/text.h"
#include "plugin/abi/common.h"

namespace sennit::plugin {

std::string_view value_of(const Lookup& lookup, const char* name) {
  const char* value = lookup(name);
  return value != nullptr ? value : "";
}

bool switched_on(const Lookup& lookup, const char* name, bool fallback) {
  std::string value(value_of(lookup, name));
  return value.empty() ? fallback : std::strtoll(value.c_str(), nullptr, 0) != 0;
}

bool holds(const Lookup& lookup, const char* name, std::string_view word) {
  std::string_view value = value_of(lookup, name);
  return value.size() == word.size() && strncasecmp(value.data(), word.data(), word.size()) == 0;
}

bool names_sennit(std::string_view plugins) {
  std::string_view first = plugins.substr(0, plugins.find(','));
  std::string_view file = first.substr(first.rfind('/') + 1);
  return file.find(kName) != std::string_view::npos;
}

bool demands_sennit(const Lookup& lookup) { return holds(lookup, "NCCL_NET", kName); }

bool demands_other_net(const Lookup& lookup) {
  return !value_of(lookup, "NCCL_NET").empty() && !demands_sennit(lookup);
}

bool nccl_shows_warnings(const Lookup& lookup) {
  constexpr std::array<std::string_view, 5> kLevels = {"WARN", "ATTN", "INFO", "ABORT", "TRACE"};
  return std::ranges::any_of(kLevels, [&](std::string_view level) { return holds(lookup, "NCCL_DEBUG", level); });
}

std::optional<std::string> reason_to_step_aside(const RdmaSite& site, const Lookup& lookup) {
  bool told_to_stay = demands_sennit(lookup) || holds(lookup, "SENNIT_TRANSPORT", "verbs");
  if (told_to_stay || site.any_device().empty()) return std::nullopt;
  std::string fact = text("sennit steps aside for NCCL's own transport: this host has an active RDMA port ({})",
                          printable(site.any_device()));
  if (site.ports.empty()) {
    return fact +
           " that sennit cannot use, and sennit doctor says why. To use sennit over TCP anyway, set NCCL_NET=sennit or "
           "SENNIT_TRANSPORT=tcp on every host";
  }
  if (lookup(kSpareRdma) != nullptr) return fact + ", and sennit run was not given --verbs";
  return std::nullopt;
}

int priority_of(int traffic_class) { return traffic_class == abi::kUnset ? 0 : traffic_class; }

// Negative classes are sennit's background priorities. A packet has four bits for one mark and eight for the other.
void mark_with(int traffic_class, RdmaSettings& settings) {
  if (traffic_class < 0) return;
  if (!settings.service_level) settings.service_level = traffic_class & 0xf;
  if (!settings.traffic_class) settings.traffic_class = traffic_class & 0xff;
}

}  // namespace sennit::plugin
