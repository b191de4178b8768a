#pragma once

#include "plugin/abi/common.h"

namespace sennit::abi {

// The symbol ncclEnvPlugin_vV, for V of 1 and 2.
template <int V>
struct EnvTable {
  using Init =
      std::conditional_t<(V >= 2), Result(uint8_t major, uint8_t minor, uint8_t patch, const char* suffix, Logger),
                         Result(uint8_t major, uint8_t minor, uint8_t patch, const char* suffix)>;

  const char* name;
  Init* init;
  Result (*finalize)();
  const char* (*get)(const char* name);
};

static_assert(sizeof(EnvTable<1>) == 32);

}  // namespace sennit::abi
