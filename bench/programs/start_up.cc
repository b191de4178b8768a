#include "bench/programs/start_up.h"

#include <ctime>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "base/clock.h"
#include "base/error.h"

namespace sennit::bench {
namespace {

int count_sockets() {
  int sockets = 0;
  for (const auto& descriptor : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    sockets += descriptor.is_socket(closed) ? 1 : 0;
  }
  return sockets;
}

double private_bytes() {
  std::ifstream status("/proc/self/status");
  double kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "RssAnon:" && status >> kibibytes) return kibibytes * 1024;
  }
  fail(Fault::kSystem, "/proc/self/status has no RssAnon");
}

// A pair's rings are reserved whether or not they have been touched, and each of the two answers for half.
double shared_bytes() {
  std::ifstream maps("/proc/self/maps");
  double bytes = 0;
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/memfd:") == std::string::npos) continue;
    size_t dash = 0;
    uint64_t start = std::stoull(line, &dash, 16);
    bytes += static_cast<double>(std::stoull(line.substr(dash + 1), nullptr, 16) - start);
  }
  return bytes / 2;
}

void run_checked(Place place, Contender& contender, uint64_t bytes) {
  Buffer input(bytes);
  Buffer output(bytes);
  input.fill(input_weight(place.rank));
  contender.run(input.data(), output.data(), input.count());
  output.check_and_clear(0, output.count(), contender.output_weight(place));
}

}  // namespace

void report_start_up(Place place, Contender& contender, std::span<const uint64_t> sizes) {
  for (uint64_t bytes : sizes) run_checked(place, contender, bytes);
  double ready = to_seconds(Clock::now().time_since_epoch());
  double cpu = static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
  // No rank counts while another is still being timed, and none leaves before all have counted.
  contender.largest(place, 0);
  std::string line = text(R"({{"ready": {:.6f}, "cpu_seconds": {:.6f}, "sockets": {}, "bytes": {:.0f}}})", ready, cpu,
                          count_sockets(), private_bytes() + shared_bytes());
  contender.largest(place, 0);
  std::cout << line + "\n" << std::flush;
}

}  // namespace sennit::bench
