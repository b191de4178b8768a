#include "plugin/abi/env.h"
#include "plugin/entry.h"
#include "plugin/env.h"

namespace sennit::plugin::adapters {
namespace {

using abi::Result;

Result init(uint8_t /*major*/, uint8_t /*minor*/, uint8_t /*patch*/, const char* /*suffix*/) {
  set_serving_variables(true);
  return Result::kSuccess;
}

Result init(uint8_t major, uint8_t minor, uint8_t patch, const char* suffix, abi::Logger logger) {
  log_to(logger);
  return init(major, minor, patch, suffix);
}

Result finalize() {
  set_serving_variables(false);
  return Result::kSuccess;
}

const char* get(const char* name) {
  const char* value = nullptr;
  if (name != nullptr) guarded("getEnv", [&] { value = variable_or_default(name); });
  return value;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
SENNIT_TABLE abi::EnvTable<1> ncclEnvPlugin_v1 = {kName, init, finalize, get};
SENNIT_TABLE abi::EnvTable<2> ncclEnvPlugin_v2 = {kName, init, finalize, get};
}
// NOLINTEND(readability-identifier-naming)

}  // namespace sennit::plugin::adapters
