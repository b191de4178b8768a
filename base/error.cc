#include "base/error.h"

#include <sys/resource.h>

#include <new>
#include <system_error>

namespace sennit {

std::string describe_errno(int code) {
  std::string description = std::generic_category().message(code);
  rlimit limit{};
  if (code == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    description += text(" (the limit is {}; raise it with ulimit -n)", limit.rlim_cur);
  }
  return description;
}

bool is_shortage(int code) { return code == EMFILE || code == ENFILE || code == ENOBUFS || code == ENOMEM; }

void fail_system(std::string_view action, int code) {
  fail(Fault::kSystem, "cannot {}: {}", action, describe_errno(code));
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {Fault::kSystem, "out of memory"};
  } catch (const std::system_error& error) {
    return {Fault::kSystem, error.what()};
  } catch (const std::exception& error) {
    return {Fault::kInternal, error.what()};
  } catch (...) {
    return {Fault::kInternal, "unknown exception"};
  }
}

}  // namespace sennit
