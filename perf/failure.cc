#include "perf/failure.h"

#include <cerrno>
#include <cstdio>

#include "base/error.h"

namespace sennit::perf {

Failure current_failure() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure;
  } catch (...) {
    return {Exit::kInternal, current_error().what()};
  }
}

void throw_sennit_error(sennit_status status) {
  switch (status) {
    case SENNIT_TIMED_OUT: throw Failure(Exit::kTimeout, sennit_last_error());
    case SENNIT_INVALID_ARGUMENT:
    case SENNIT_MISMATCH: throw Failure(Exit::kUsage, sennit_last_error());
    default: throw Failure(Exit::kLibrary, sennit_last_error());
  }
}

void complain(const std::string& message) {
  std::string line = printable(text("{}: {}", program_invocation_short_name, message)) + "\n";
  (void)std::fputs(line.c_str(), stderr);
}

}  // namespace sennit::perf
