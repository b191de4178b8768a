#include "cli/top.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "base/clock.h"
#include "base/split.h"
#include "cli/output.h"
#include "cli/top/views.h"

namespace sennit::cli {
namespace {

// Draws over the last report. Lines are clipped rather than wrapped, so that the first stays in sight.
std::string as_screen(const std::string& report) {
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  std::vector<std::string> lines = split(report, "\n");
  if (size.ws_row > 2 && lines.size() >= size.ws_row) {
    size_t kept = size.ws_row - 2;
    lines[kept] = text("... and {} more lines; sennit top --once prints all", lines.size() - kept);
    lines.resize(kept + 1);
  }
  std::string screen = "\x1b[H\x1b[?7l";
  for (const std::string& line : lines) screen += "\x1b[2K" + line + "\n";
  return screen + "\x1b[?7h\x1b[J";
}

}  // namespace

void top(const TopOptions& options) {
  Time start = Clock::now();
  Survey earlier = survey_host();
  if (options.prometheus) return print_report(as_prometheus(earlier));
  bool live = !options.once && !options.json && isatty(STDOUT_FILENO) != 0;
  for (;;) {
    std::this_thread::sleep_until(start + from_seconds(options.interval));
    start = Clock::now();
    Survey latest = survey_host();
    add_rates(latest, earlier);
    print_report(options.json ? as_json(latest) : live ? as_screen(as_text(latest)) : as_text(latest));
    if (!live) return;
    earlier = std::move(latest);
  }
}

}  // namespace sennit::cli
