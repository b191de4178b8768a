#pragma once

#include <string_view>

#include "plugin/abi/common.h"

// Marks a table. Nothing else in the plugin is visible from outside.
#define SENNIT_TABLE [[gnu::visibility("default")]] constinit

// What every call from NCCL needs: its log, and results in place of exceptions.
namespace sennit::plugin {

// Sends sennit's log to NCCL's from now on. Ignores null.
void log_to(abi::Logger logger);

// A warning that reaches standard error if NCCL_DEBUG hides NCCL's own. For when NCCL is about to fall back in silence.
void warn_aloud(std::string_view line);

// Thrown to fail a call whose cause has been logged already.
struct Declined {};

// Inside a catch block: logs the exception and gives its result.
abi::Result report_failure(const char* call) noexcept;

template <class Body>
abi::Result guarded(const char* call, Body body) noexcept {
  try {
    body();
    return abi::Result::kSuccess;
  } catch (...) {
    return report_failure(call);
  }
}

}  // namespace sennit::plugin
