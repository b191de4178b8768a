#include "cli/serve.h"

#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/error.h"
#include "cli/library.h"
#include "collectives/servers/exports.h"

namespace sennit::cli {
namespace {

// It has a few for each rank that it serves.
void allow_all_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// A server goes on when nobody reads its output.
void say(const std::string& line) {
  (void)std::fputs(text("sennit serve: {}\n", printable(line)).c_str(), stdout);
  (void)std::fflush(stdout);
}

}  // namespace

uint64_t parse_server_memory(const std::string& typed) {
  uint64_t bytes = parse_size(typed).value_or(0);
  if (bytes < uint64_t{8} << 20 || bytes > uint64_t{1} << 44) {
    fail(Fault::kInvalidArgument, "'{}' is not a size from 8M to 16384G; write one such as 512M or 4G",
         printable(typed));
  }
  return bytes;
}

void serve(const ServeOptions& options) {
  sigset_t stops;
  sigemptyset(&stops);
  sigaddset(&stops, SIGTERM);
  sigaddset(&stops, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);
  (void)std::signal(SIGPIPE, SIG_IGN);
  allow_all_descriptors();
  // Linked processes count as one job, so a server that took turns would join all its jobs into one.
  setenv("SENNIT_ARBITER", "off", 1);

  Library library;
  int speed_mbps = options.speed > 0 ? static_cast<int>(std::clamp(options.speed / 1e6, 1.0, 1e9)) : 0;
  sennit_internal_server* server = nullptr;
  library.check(SENNIT_FUNCTION(library, sennit_internal_server_start)(
      options.address.c_str(), options.port, options.memory, options.most_groups, speed_mbps, &server));
  say(SENNIT_FUNCTION(library, sennit_internal_server_describe)(server));
  int signal = 0;
  sigwait(&stops, &signal);
  SENNIT_FUNCTION(library, sennit_internal_server_stop)(server);
  say("stopped");
}

}  // namespace sennit::cli
