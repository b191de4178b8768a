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

std::optional<std::string> reason_to_step_aside(TransportChoice transport, std::span<const std::string> active_rdma,
                                                const Lookup& lookup) {
  bool told_to_stay = transport != TransportChoice::kAuto || demands_sennit(lookup);
  if (active_rdma.empty() || told_to_stay || switched_on(lookup, "NCCL_IB_DISABLE", false)) return std::nullopt;
  return text(
      "sennit steps aside for NCCL's own transport: this host has an active RDMA port ({}), and sennit has no verbs "
      "transport. To use sennit over TCP anyway, set NCCL_NET=sennit or SENNIT_TRANSPORT=tcp on every host",
      active_rdma.front());
}

int priority_of(int traffic_class) { return traffic_class == abi::kUnset ? 0 : traffic_class; }

}  // namespace sennit::plugin
