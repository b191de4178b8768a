// The conformance suite over the fake.
#include "tests/net/transports.h"

namespace sennit::net::test {

std::vector<Transport> transports() {
  return {{"Verbs", "verbs (fake0:1", TransportChoice::kVerbs, 1, false, "fake0"},
          {"VerbsSelf", "verbs (fake0:1", TransportChoice::kVerbs, 1, true, "fake0"},
          {"VerbsTwoPorts", "verbs (fake", TransportChoice::kVerbs, 1, false}};
}

}  // namespace sennit::net::test
