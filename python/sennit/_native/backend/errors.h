#pragma once

#include <c10/util/Exception.h>

#include <string>
#include <string_view>

#include "exports.h"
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

inline void warn(const std::string& line) {
  constexpr int kWarn = 1;
  sennit_internal_log(kWarn, line.c_str());
}

}  // namespace sennit::pytorch
