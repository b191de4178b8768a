#include "base/log.h"

#include <unistd.h>

#include <atomic>
#include <cstdio>

namespace sennit {
namespace {

std::atomic<LogLevel> chosen_level{LogLevel::kWarn};
std::atomic<LogSink> chosen_sink{nullptr};
std::atomic<bool> sink_shows_warnings{false};

}  // namespace

void set_log_level(LogLevel level) { chosen_level = level; }

void set_log_sink(LogSink sink, bool shows_warnings) {
  sink_shows_warnings = sink != nullptr && shows_warnings;
  chosen_sink = sink;
}

bool log_enabled(LogLevel level) {
  return level <= chosen_level || (level <= LogLevel::kInfo && chosen_sink != nullptr);
}

void log_line(LogLevel level, std::string_view line) {
  std::string safe = printable(line);
  LogSink sink = chosen_sink;
  if (sink != nullptr && level <= LogLevel::kInfo) sink(level, safe.c_str());
  if (level > chosen_level || (sink_shows_warnings && chosen_level < LogLevel::kInfo)) return;
  std::fputs(text("sennit[{}]: {}{}\n", getpid(), level == LogLevel::kWarn ? "warning: " : "", safe).c_str(), stderr);
}

}  // namespace sennit
