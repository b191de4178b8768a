#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>

namespace sennit::test {

using Variables = std::map<std::string, std::string>;

// Stands in for the environment.
inline std::function<const char*(const char*)> lookup_in(Variables variables) {
  return [all = std::move(variables)](const char* name) {
    auto found = all.find(name);
    return found != all.end() ? found->second.c_str() : nullptr;
  };
}

}  // namespace sennit::test
