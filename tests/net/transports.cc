#include "tests/net/transports.h"

#include "tests/net/stations.h"

namespace sennit::net::test {

std::vector<Transport> transports() {
  if (over_real_verbs()) {
    return {{"Verbs", "verbs (", TransportChoice::kVerbs, 1, false},
            {"VerbsSelf", "verbs (", TransportChoice::kVerbs, 1, true}};
  }
  return {{"Tcp", "tcp", TransportChoice::kTcp, 1, false},
          {"TcpStreams", "tcp", TransportChoice::kTcp, 4, false},
          {"Shm", "shared memory", TransportChoice::kAuto, 1, false},
          {"Self", "its own memory", TransportChoice::kAuto, 1, true}};
}

}  // namespace sennit::net::test
