#include "tests/plugin_rdma/peer_memory.h"

#include <fcntl.h>
#include <unistd.h>

#include <string_view>

namespace {

bool peer_memory_is_loaded = false;

}  // namespace

void sennit::test::pretend_peer_memory(bool loaded) { peer_memory_is_loaded = loaded; }

// The library looks for the peer-memory module in sysfs, and finds this ahead of libc's.
extern "C" [[gnu::visibility("default")]] int access(const char* name, int type) noexcept {
  if (peer_memory_is_loaded && std::string_view(name).starts_with("/sys/module/nvidia_peermem/")) return 0;
  bool hidden = std::string_view(name).find("peer") != std::string_view::npos;
  return faccessat(AT_FDCWD, hidden ? "" : name, type, 0);
}
