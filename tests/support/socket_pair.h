#pragma once

#include <sys/socket.h>

#include <array>

#include "base/descriptor.h"
#include "base/error.h"

namespace sennit::test {

// The two ends of a stream, which never block.
inline std::array<Descriptor, 2> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0) fail_system("make sockets");
  return {Descriptor::from([&] { return ends[0]; }), Descriptor::from([&] { return ends[1]; })};
}

}  // namespace sennit::test
