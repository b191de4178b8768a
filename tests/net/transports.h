#pragma once

#include <string>
#include <vector>

#include "base/settings.h"

namespace sennit::net::test {

// One way to run the conformance suite.
struct Transport {
  const char* name;
  const char* description;
  TransportChoice choice;
  int streams;
  bool one_endpoint;
  std::string rdma_devices{};
};

// Each program that links the suite has its own list.
std::vector<Transport> transports();

}  // namespace sennit::net::test
