#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/settings.h"
#include "plugin/rdma_site.h"

// What the plugin concludes from NCCL's variables. Pure functions.
namespace sennit::plugin {

inline constexpr const char* kName = "sennit";

// Set by a `sennit run` that cannot see the job's hosts and was not asked for verbs.
inline constexpr const char* kSpareRdma = "_SENNIT_SPARE_RDMA";

// Gives a variable's value, or null.
using Lookup = std::function<const char*(const char*)>;

// Empty if the variable is unset.
std::string_view value_of(const Lookup& lookup, const char* name);

// Reads a variable as NCCL does, and tells whether it is other than zero.
bool switched_on(const Lookup& lookup, const char* name, bool fallback);

// Whether the variable holds that word, in any case.
bool holds(const Lookup& lookup, const char* name, std::string_view word);

// Whether the first entry of a plugin list is sennit, by short name, file name or path.
bool names_sennit(std::string_view plugins);

// NCCL_NET names sennit, so that no other net can be in use; or it names another.
bool demands_sennit(const Lookup& lookup);
bool demands_other_net(const Lookup& lookup);

bool nccl_shows_warnings(const Lookup& lookup);

// Why sennit must leave this host to NCCL's own transport, if it must.
std::optional<std::string> reason_to_step_aside(const RdmaSite& site, const Lookup& lookup);

// Higher goes first, and a communicator without a class has 0.
int priority_of(int traffic_class);

// As in NCCL, a communicator's class stands in for NCCL_IB_SL and for NCCL_IB_TC, whichever are unset.
void mark_with(int traffic_class, RdmaSettings& settings);

}  // namespace sennit::plugin
