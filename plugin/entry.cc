#include "plugin/entry.h"

#include <atomic>

#include "base/error.h"
#include "base/log.h"
#include "base/settings.h"
#include "plugin/policy.h"

namespace sennit::plugin {
namespace {

std::atomic<abi::Logger> nccl_logger{nullptr};

void forward(LogLevel level, const char* line) {
  bool warning = level == LogLevel::kWarn;
  nccl_logger.load()(warning ? abi::kLogWarn : abi::kLogInfo, warning ? abi::kLogAll : abi::kLogInit | abi::kLogNet,
                     "sennit", 0, "NET/sennit: %s", line);
}

abi::Result result_of(Fault fault) {
  switch (fault) {
    case Fault::kInvalidArgument: return abi::Result::kInvalidArgument;
    case Fault::kMismatch: return abi::Result::kInvalidUsage;
    case Fault::kPeerLost:
    case Fault::kTimedOut:
    case Fault::kAborted: return abi::Result::kRemoteError;
    case Fault::kSystem: return abi::Result::kSystemError;
    case Fault::kInternal: break;
  }
  return abi::Result::kInternalError;
}

}  // namespace

void log_to(abi::Logger logger) {
  if (logger == nullptr) return;
  nccl_logger = logger;
  set_log_sink(forward, nccl_shows_warnings(environment));
}

abi::Result report_failure(const char* call) noexcept {
  try {
    try {
      throw;
    } catch (const Declined&) {
      return abi::Result::kInvalidUsage;
    } catch (...) {
      Error error = current_error();
      log(LogLevel::kWarn, "{} failed: {}", call, error.what());
      return result_of(error.fault());
    }
  } catch (...) {
    return abi::Result::kSystemError;  // no memory for the message
  }
}

}  // namespace sennit::plugin
