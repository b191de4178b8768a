#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "base/text.h"
#include "sennit.h"

namespace sennit::perf {

// The exit statuses of nccl-tests.
enum class Exit {
  kSuccess = 0,
  kInternal = 1,
  kCuda = 2,
  kLibrary = 3,  // NCCL, a plugin or the engine failed
  kTimeout = 4,
  kUnavailable = 5,  // not implemented, or too few GPUs
  kUsage = 6,
  kWrong = 7,  // wrong data, or too little bandwidth
  kBadSize = 255,
};

class Failure : public std::runtime_error {
 public:
  Failure(Exit status, const std::string& message) : std::runtime_error(message), status_(status) {}
  Exit status() const { return status_; }

 private:
  Exit status_;
};

template <class... Args>
[[noreturn]] void stop(Exit status, fmt::format_string<Args...> pattern, Args&&... arguments) {
  throw Failure(status, text(pattern, std::forward<Args>(arguments)...));
}

// Inside a catch block: the exception being handled, as a Failure.
Failure current_failure();

[[noreturn]] void throw_sennit_error(sennit_status status);

inline void check(sennit_status status) {
  if (status != SENNIT_OK) throw_sennit_error(status);
}

// Writes "PROGRAM: MESSAGE" to standard error in one piece, so that the lines of several ranks do not mix.
void complain(const std::string& message);

}  // namespace sennit::perf
