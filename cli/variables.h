#pragma once

#include <map>
#include <string>
#include <string_view>

#include "plugin/policy.h"

namespace sennit::cli {

// An environment, as a value.
using Variables = std::map<std::string, std::string, std::less<>>;

Variables inherited_variables();

// Valid while `variables` lives, and follows its changes.
plugin::Lookup lookup_in(const Variables& variables);

// Puts `folder` first in a search path such as PYTHONPATH, and drops the entries that `is_stale` picks.
// Throws if a search path cannot hold that folder.
void put_first(Variables& variables, const std::string& name, std::string_view folder,
               const std::function<bool(std::string_view)>& is_stale = nullptr);

}  // namespace sennit::cli
