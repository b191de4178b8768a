#include "tests/contract/rig/logger.h"

#include <cstdarg>
#include <cstdio>
#include <mutex>

#include "tests/contract/rig/abi.h"
#include "tests/contract/rig/wait.h"

namespace contract {
namespace {

// Of fixed size and never destroyed: it must not look like a leak, and the plugin may log while the process exits.
std::array<char, 64 * kKiB> history;
size_t history_bytes = 0;
std::mutex history_mutex;

}  // namespace

void logger(int level, unsigned long /*flags*/, const char* file, int /*line*/, const char* format, ...) {
  if (file == nullptr || !inside_library(format)) {
    report("the logger was given no file name, or a format that is not a constant");
    return;
  }
  std::array<char, 2048> text{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);

  std::scoped_lock lock(history_mutex);
  std::printf("log level %d: %s\n", level, text.data());
  std::fflush(stdout);
  size_t length = std::strlen(text.data());
  if (history_bytes + length > history.size()) history_bytes = 0;
  std::memcpy(history.data() + history_bytes, text.data(), length);
  history_bytes += length;
}

bool logged(const std::string& text) {
  std::scoped_lock lock(history_mutex);
  return std::string_view(history.data(), history_bytes).find(text) != std::string_view::npos;
}

}  // namespace contract
