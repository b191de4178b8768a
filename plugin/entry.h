#pragma once

#include "plugin/abi/common.h"

// Marks a table. Nothing else in the plugin is visible from outside.
#define SENNIT_TABLE [[gnu::visibility("default")]] constinit

// What every call from NCCL needs: its log, and results in place of exceptions.
namespace sennit::plugin {

// Sends sennit's log to NCCL's from now on. Warnings that NCCL_DEBUG hides still reach standard error. Ignores null.
void log_to(abi::Logger logger);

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
