#pragma once

#include <cstdint>
#include <string>

#include "base/host_port.h"

namespace sennit::cli {

struct ServeOptions {
  std::string address;
  uint16_t port = kServerPort;
  uint64_t memory = uint64_t{1} << 30;
  int most_groups = 256;
  double speed = 0;  // in bits per second; 0 for what the NICs report
};

// Throws, with what to write in its place.
uint64_t parse_server_memory(const std::string& typed);

// Runs a reduction server until SIGTERM or SIGINT.
void serve(const ServeOptions& options);

}  // namespace sennit::cli
