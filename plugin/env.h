#pragma once

#include <span>
#include <string>

#include "plugin/policy.h"

// NCCL's variables, with the defaults that sennit supplies as NCCL's env plugin.
namespace sennit::plugin {

// What sennit will be to NCCL on a host.
enum class Role : uint8_t { kNone, kNet, kNetAndCollNet };

// The default for a variable that the user left unset, or null. There are none for a job that names another net or
// net plugin, nor for parts that are not in the role. The result is a literal.
const char* default_for(std::string_view name, const Lookup& lookup, const std::function<Role()>& role);

// The real environment first, then the defaults.
const char* variable_or_default(const char* name);

// NCCL has begun or ceased to read its variables through sennit.
void set_serving_variables(bool serving);

// A variable as NCCL sees it, unless another vendor's env plugin answers.
const char* nccl_variable(const char* name);

// Whether NCCL, from 2.24, is sure to mark every LL and LL128 receive.
bool nccl_marks_watched_receives();

// Applies the step-aside rule to this process, and warns the first time that it holds.
bool steps_aside(const RdmaSite& site);

}  // namespace sennit::plugin
