#include "perf/via/host.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <limits>

namespace sennit::perf {
namespace {

// What a rank needs beside its buffers.
constexpr uint64_t kReservePerRank = uint64_t{64} << 20;

// The text after "KEY:" in a file of such lines, or nothing.
std::string field(const char* path, const std::string& key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    size_t start = line.find_first_not_of(" \t:", key.size());
    if (line.starts_with(key) && start != std::string::npos) return line.substr(start);
  }
  return "";
}

// The number that the text starts with, times `unit`; without one, no limit.
uint64_t limit_from(const std::string& words, uint64_t unit) {
  uint64_t number = std::strtoull(words.c_str(), nullptr, 10);
  return number > 0 ? number * unit : std::numeric_limits<uint64_t>::max();
}

}  // namespace

HostBuffer::HostBuffer(uint64_t bytes) : size_(bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, static_cast<size_t>(sysconf(_SC_PAGESIZE)), bytes) != 0) {
    stop(Exit::kInternal, "cannot allocate a buffer of {} bytes; lower -e or raise ulimit -v", bytes);
  }
  memory_.reset(static_cast<std::byte*>(memory));
  std::memset(memory, 0, bytes);
}

std::byte* HostLane::allocate(int /*slot*/, uint64_t bytes) { return buffers_.emplace_back(bytes).data(); }

void HostLane::zero(int /*slot*/, std::byte* memory, uint64_t bytes) { std::memset(memory, 0, bytes); }

void HostLane::write(int /*slot*/, std::byte* memory, std::span<const std::byte> data) {
  std::memcpy(memory, data.data(), data.size());
}

void HostLane::read(int /*slot*/, const std::byte* memory, std::span<std::byte> data) {
  std::memcpy(data.data(), memory, data.size());
}

uint64_t host_memory_per_rank(const Options& options, const Job& job) {
  uint64_t available = std::min({limit_from(field("/proc/meminfo", "MemAvailable"), 1024),
                                 limit_from(field("/sys/fs/cgroup/memory.max", ""), 1),
                                 limit_from(field("/sys/fs/cgroup/memory/memory.limit_in_bytes", ""), 1)});
  uint64_t part = available / job.processes_on_host() / options.ranks_per_process();
  return part - std::min(part / 2, std::max(part / 16, kReservePerRank));
}

std::string cpu_name() {
  std::string name = field("/proc/cpuinfo", "model name");
  return name.empty() ? "CPU" : name;
}

}  // namespace sennit::perf
