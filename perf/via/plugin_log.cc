#include "perf/via/plugin_log.h"

#include <strings.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <mutex>

#include "perf/failure.h"
#include "perf/numbers.h"
#include "plugin/abi/common.h"

namespace sennit::perf {
namespace {

struct Warning {
  std::mutex mutex;
  std::array<char, 2048> line{};
};

Warning& last_warning() {
  static Warning warning;
  return warning;
}

int shown_level() {
  constexpr std::array kLevels = {"NONE", "VERSION", "WARN", "INFO", "ABORT", "TRACE"};
  std::string wanted = variable("NCCL_DEBUG").value_or("");
  for (size_t level = 0; level < kLevels.size(); ++level) {
    if (strcasecmp(wanted.c_str(), kLevels.at(level)) == 0) return static_cast<int>(level);
  }
  return 0;
}

}  // namespace

void plugin_log(int level, unsigned long /*subsystems*/, const char* /*file*/, int /*line*/, const char* format, ...) {
  static const int kShown = shown_level();
  if (level != abi::kLogWarn && level > kShown) return;
  decltype(Warning::line) line{};
  va_list arguments;
  va_start(arguments, format);
  (void)std::vsnprintf(line.data(), line.size(), format, arguments);
  va_end(arguments);
  if (level <= kShown) complain(text("NCCL {} {}", level == abi::kLogWarn ? "WARN" : "INFO", line.data()));
  if (level != abi::kLogWarn) return;
  std::lock_guard lock(last_warning().mutex);
  last_warning().line = line;
}

std::string last_plugin_warning() {
  std::lock_guard lock(last_warning().mutex);
  return last_warning().line.data();
}

}  // namespace sennit::perf
