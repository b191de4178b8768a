#pragma once

#include <string_view>

#include "base/text.h"

namespace sennit {

enum class LogLevel { kOff, kWarn, kInfo, kDebug };

// Takes one printable line, without its newline, from any thread.
using LogSink = void (*)(LogLevel level, const char* line);

// Lines up to this level go to standard error.
void set_log_level(LogLevel level);

// A sink gets every warning and info line, since NCCL has its own filter. Null removes the sink.
// `shows_warnings` keeps warnings off standard error, unless the level asks for more than warnings.
void set_log_sink(LogSink sink, bool shows_warnings = false);

bool log_enabled(LogLevel level);
void log_line(LogLevel level, std::string_view line);

template <class... Args>
void log(LogLevel level, fmt::format_string<Args...> pattern, Args&&... arguments) {
  if (log_enabled(level)) log_line(level, text(pattern, std::forward<Args>(arguments)...));
}

}  // namespace sennit
