#include "tests/contract/rig/logger.h"

#include <cstdarg>
#include <cstdio>
#include <mutex>

#include "tests/contract/rig/abi.h"
#include "tests/contract/rig/wait.h"

namespace contract {
namespace {

constexpr int kWarning = 2;

// Of fixed size and never destroyed: it must not look like a leak, and the plugin may log while the process exits.
class History {
 public:
  void add(std::string_view line) {
    if (used_ + line.size() > bytes_.size()) used_ = 0;
    used_ += line.copy(bytes_.data() + used_, line.size());
  }
  bool holds(const std::string& text) const {
    return used_ > 0 && std::string_view(bytes_.data(), used_).find(text) != std::string_view::npos;
  }

 private:
  std::array<char, 64 * kKiB> bytes_{};
  size_t used_ = 0;
};

History all_lines;
History warnings;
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
  all_lines.add(text.data());
  if (level == kWarning) warnings.add(text.data());
}

bool logged(const std::string& text) {
  std::scoped_lock lock(history_mutex);
  return all_lines.holds(text);
}

bool warned(const std::string& text) {
  std::scoped_lock lock(history_mutex);
  return warnings.holds(text);
}

}  // namespace contract
