#pragma once

#include <map>
#include <string>

#include "plugin/policy.h"

namespace sennit::test {

using Variables = std::map<std::string, std::string>;

inline plugin::Lookup lookup_in(Variables variables) {
  return [variables = std::move(variables)](const char* name) {
    auto found = variables.find(name);
    return found != variables.end() ? found->second.c_str() : nullptr;
  };
}

}  // namespace sennit::test
