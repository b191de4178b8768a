#include "plugin/env.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/error.h"
#include "plugin/devices.h"
#include "plugin/entry.h"

namespace sennit::plugin {
namespace {

struct Default {
  std::string_view name;
  const char* value;
  Role least_role = Role::kNet;
};

constexpr std::array kDefaults = {
    // The library's soname, which the loader resolves to the copy that is already loaded.
    Default{"NCCL_NET_PLUGIN", "libnccl-net-sennit.so"},
    Default{"NCCL_COLLNET_ENABLE", "1", Role::kNetAndCollNet},
    // Without it NCCL 2.28 and 2.29 forget the plugin when the last communicator ends.
    Default{"NCCL_NET_PLUGIN_REF_COUNT", "1"},
};

std::atomic<bool> serving_variables{false};

Role find_role() {
  try {
    Settings settings = read_settings();
    RdmaSite site = survey_rdma(settings);
    if (steps_aside(site)) return Role::kNone;
    return choose_offer(site.ports, settings, environment).collnet ? Role::kNetAndCollNet : Role::kNet;
  } catch (const Error&) {
    return Role::kNetAndCollNet;  // the net's init will name the bad setting
  }
}

// NCCL asks for every communicator, and finding out opens every RDMA device.
Role role_here() {
  static const Role kRole = find_role();
  return kRole;
}

bool other_env_plugin_answers() {
  if (serving_variables) return false;
  if (environment("NCCL_ENV_PLUGIN") != nullptr) return !holds(environment, "NCCL_ENV_PLUGIN", "none");
  void* loaded = dlopen("libnccl-env.so", RTLD_LAZY | RTLD_NOLOAD);
  if (loaded != nullptr) dlclose(loaded);
  return loaded != nullptr;
}

}  // namespace

const char* default_for(std::string_view name, const Lookup& lookup, const std::function<Role()>& role) {
  const auto* found = std::ranges::find(kDefaults, name, &Default::name);
  if (found == kDefaults.end() || demands_other_net(lookup)) return nullptr;
  const char* plugins = lookup("NCCL_NET_PLUGIN");
  if (plugins != nullptr && !names_sennit(plugins) && !demands_sennit(lookup)) return nullptr;
  return role() >= found->least_role ? found->value : nullptr;
}

const char* variable_or_default(const char* name) {
  const char* real = environment(name);
  return real != nullptr ? real : default_for(name, environment, role_here);
}

void set_serving_variables(bool serving) { serving_variables = serving; }

const char* nccl_variable(const char* name) {
  return serving_variables ? variable_or_default(name) : environment(name);
}

bool nccl_marks_watched_receives() {
  return switched_on(environment, "NCCL_NET_OPTIONAL_RECV_COMPLETION", true) && !other_env_plugin_answers();
}

bool steps_aside(const RdmaSite& site) {
  static std::atomic<bool> warned{false};
  std::optional<std::string> reason = reason_to_step_aside(site, environment);
  if (reason && !warned.exchange(true)) log_line(LogLevel::kWarn, *reason);
  return reason.has_value();
}

}  // namespace sennit::plugin
