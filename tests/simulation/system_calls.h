#pragma once

#include "tests/simulation/network.h"

namespace sennit::test::simulation {

// While this lives, simulated threads get their time, random bytes, threads and sockets from that world and network.
class SystemCalls {
 public:
  SystemCalls(World& world, Network& network);
  SystemCalls(const SystemCalls&) = delete;
  SystemCalls& operator=(const SystemCalls&) = delete;
  ~SystemCalls();
};

}  // namespace sennit::test::simulation
