#pragma once

#include <c10/util/Exception.h>

#include <string_view>

#include "sennit.h"

namespace sennit::pytorch {

// A ValueError if the call was refused and its group works on, or else a DistBackendError.
[[noreturn]] inline void raise(int status, std::string_view call, std::string_view cause) {
  if (status == SENNIT_INVALID_ARGUMENT) C10_THROW_ERROR(ValueError, c10::str(call, ": ", cause));
  C10_THROW_ERROR(DistBackendError, c10::str(call, " failed: ", cause));
}

inline void check(sennit_status status, std::string_view call) {
  if (status != SENNIT_OK) raise(status, call, sennit_last_error());
}

}  // namespace sennit::pytorch
